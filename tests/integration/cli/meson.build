cli_job = executable('job', 'job.c', shim_base, neighbours_sources,
  include_directories: root_include,
  dependencies: threads)

# Preloaded into the system's own programs, which have no sanitizer runtime.
cli_stand_in = shared_module('stand-in', 'stand_in.c',
  dependencies: libdl,
  override_options: ['b_sanitize=none', 'optimization=2'])
