flush_hooks = shared_library('flush-hooks', 'hooks.c',
  objects: libgpushim.extract_objects(frameworks_sources, ticket_sources, api_sources, flush_sources),
  dependencies: parts_dep, gnu_symbol_visibility: 'hidden')
flush_relays = {}
foreach name : ['cudart', 'c10_cuda']
  flush_relays += {name: shared_library(name, 'relay.c', include_directories: root_include,
    dependencies: threads)}
endforeach
flush_joiner = shared_module('joiner', 'joiner.c', dependencies: threads)
flush_program = {'include_directories': root_include, 'dependencies': [threads, libdl]}

executable('callbacks', 'callbacks.c', link_with: flush_hooks, export_dynamic: true,
  dependencies: runner_dep)
executable('callers', 'callers.c', link_with: [flush_hooks, flush_relays['cudart']],
  dependencies: runner_dep)

# The rest loads the library into programs that have no sanitizer's runtime ahead of it.
if sanitized
  subdir_done()
endif

executable('program-pie', 'program.c', pie: true, kwargs: flush_program)
executable('program-fixed', 'program.c', c_args: '-fno-pie', link_args: '-no-pie', pie: false,
  kwargs: flush_program)
if add_languages('cpp', required: false, native: false)
  executable('program-cpp', 'program.cpp', kwargs: flush_program)
endif

flush_libpython = dependency('python3-embed', required: false, include_type: 'system')
if flush_libpython.found()
  executable('embedded', 'embedded.c', link_with: [flush_hooks, flush_relays['c10_cuda']],
    dependencies: [runner_dep, flush_libpython])
endif
