sim_tests = executable('sim-tests',
  'capture_test.c', 'card.c', 'fence_test.c', 'lookup_test.c', 'memory_test.c', 'misuse_test.c',
  'paging_test.c', 'pointer_test.c', 'process_test.c',
  dependencies: [criterion, sim_dep])
