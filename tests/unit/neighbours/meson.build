neighbours_tests = executable('neighbours-tests',
  'fixture.c', 'host_memory_test.c', 'host_room_test.c', 'order_test.c', 'queue_test.c',
  'records_test.c',
  link_args: ['-Wl,--wrap=malloc', '-Wl,--wrap=host_memory_read'],
  dependencies: [parts_dep, criterion])
