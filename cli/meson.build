# The command finds the other parts by their place relative to it, so an installation can be moved.
up_to_root = []
foreach name : (get_option('prefix') / get_option('bindir')).split('/')
  if name != ''
    up_to_root += '..'
  endif
endforeach
up_to_prefix = []
foreach name : get_option('bindir').split('/')
  up_to_prefix += '..'
endforeach

layout = []
if not wheel
  foreach macro, folder : {'INSTALLED_LIBRARIES': get_option('libdir'), 'INSTALLED_PYTHON': python_home}
    if folder.startswith('/') or get_option('bindir').startswith('/')
      relative = '/'.join(up_to_root) + get_option('prefix') / folder
    else
      relative = '/'.join(up_to_prefix) / folder
    endif
    layout += '-D@0@="@1@"'.format(macro, relative)
  endforeach
  layout += '-DSOURCE_PYTHON="@0@"'.format(meson.project_source_root() / 'python')
endif

gpushim_command = executable('gpushim',
  'card.c', 'child.c', 'conflicts.c', 'doctor.c', 'findings.c', 'installation.c', 'main.c', 'monitor.c',
  'preload.c', 'probes.c', 'report.c', 'run.c', 'scratch.c', 'settings.c', 'sleep.c', 'status.c',
  'summary.c', 'text.c',
  objects: libgpushim.extract_objects(cost_sources, shim_base, driver_sources, neighbours_sources),
  c_args: layout,
  link_args: whole_program,
  include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl],
  install: true)

# A wheel's data folder is the prefix itself.
install_data('gpushim.1',
  install_dir: wheel ? get_option('datadir') / 'share/man/man1' : get_option('mandir') / 'man1')
