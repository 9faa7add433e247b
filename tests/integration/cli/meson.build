cli_job = executable('job', 'job.c', shim_base, neighbours_sources,
  include_directories: root_include,
  dependencies: threads)

# Preloaded into the system's own programs, which have no sanitizer runtime.
cli_stand_in = shared_module('stand-in', 'stand_in.c',
  dependencies: libdl,
  override_options: ['b_sanitize=none', 'optimization=2'])

if not meson.is_cross_build()
  test('cli', find_program('python3'), args: ['-B', files('tap.py')],
    suite: 'cli', protocol: 'tap', timeout: 300,
    depends: [gpushim_command, cli_job, cli_stand_in, sim_driver],
    env: {
      'COMMAND': gpushim_command.full_path(),
      'JOB': cli_job.full_path(),
      'STAND_IN': cli_stand_in.full_path(),
      'DRIVER_FOLDER': meson.project_build_root() / 'tests/support/sim'})
endif
