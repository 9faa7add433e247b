sanitized = get_option('b_sanitize') != 'none'

subdir('sim')
subdir('demo')
subdir('differential')
subdir('portable')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  message('Criterion is not installed or tests are disabled: the tests are left out')
  subdir_done()
endif

subdir('sim/test')
subdir('pool')
subdir('unit')
subdir('fuzz')
subdir('flush')
subdir('integration')
subdir('threads')
subdir('staged')
subdir('faults')
subdir('random')
subdir('neighbours')
subdir('observe')
subdir('cli')
