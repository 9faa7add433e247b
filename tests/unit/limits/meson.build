executable('limits-tests', 'limits_test.c', shim_base, '../../../shim/neighbours/record.c',
  include_directories: root_include,
  dependencies: [criterion, threads, libdl])
