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
subdir('flush')
subdir('integration')
subdir('neighbours')
subdir('observe')
subdir('cli')
