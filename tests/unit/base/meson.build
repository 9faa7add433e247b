# The parts of shim/ that need no driver.
unit_tests = executable('unit-tests',
  'clock_test.c', 'log_test.c', 'options_test.c', 'paths_test.c', 'sizes_test.c', 'thread_test.c',
  'values_test.c', 'tasks_test.c', 'wait_test.c', 'capture.c',
  dependencies: [parts_dep, criterion])
