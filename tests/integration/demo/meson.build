# The job opens libcuda.so.1 at run time, so one binary serves a GPU and the simulated driver.
demo_job = executable('job', 'job.c',
  include_directories: root_include,
  dependencies: [cuda_headers, libdl])

alias_target('demo', demo_job, libgpushim, sim_driver)
