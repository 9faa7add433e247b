executable('limits-tests', 'limits_test.c', dependencies: [parts_dep, criterion])
