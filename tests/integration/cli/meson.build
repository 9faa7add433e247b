cli_job = executable('job', 'job.c', dependencies: parts_dep)

# Preloaded into the system's own programs, which have no sanitizer runtime.
cli_stand_in = shared_module('stand-in', 'stand_in.c',
  dependencies: libdl,
  override_options: ['b_sanitize=none', 'optimization=2'])
