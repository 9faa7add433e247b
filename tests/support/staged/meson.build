# The library on a host that tests control: see host.h. A program links it ahead of the driver.
wrapped = []
foreach name : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'atexit', 'pthread_key_create',
    'pthread_create', 'clock_gettime', 'clock_nanosleep', 'syscall', 'host_memory_read', 'prctl',
    'neighbours_listen', 'pool_move', 'sched_getaffinity']
  wrapped += '-Wl,--wrap=' + name
endforeach

staged_library = shared_library('gpushim-staged', 'host.c', pool_checks,
  objects: library_objects,
  link_args: ['-Wl,-Bsymbolic-functions', wrapped, unmerged, own_unwinder],
  gnu_symbol_visibility: 'hidden',
  include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl])

staged_dep = declare_dependency(link_with: [staged_library, sim_driver],
  sources: files('../../support/harness/program.c'),
  include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl])
