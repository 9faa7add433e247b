subdir('sim')
subdir('demo')
subdir('differential')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  message('Criterion is not installed or tests are disabled: the tests are left out')
  subdir_done()
endif

subdir('sim/test')
subdir('pool')
subdir('unit')
subdir('integration')
subdir('threads')
subdir('flush')
subdir('neighbours')
subdir('observe')
subdir('cli')
