neighbours_tests = executable('neighbours-tests',
  'fixture.c', 'host_memory_test.c', 'order_test.c', 'queue_test.c', 'records_test.c',
  shim_base, neighbours_sources,
  link_args: '-Wl,--wrap=malloc',
  include_directories: root_include,
  dependencies: [criterion, threads, libdl])
