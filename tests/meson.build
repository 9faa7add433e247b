sanitized = get_option('b_sanitize') != 'none'

subdir('support/sim')
subdir('integration/demo')
subdir('integration/differential')
subdir('integration/portable')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  message('Criterion is not installed or tests are disabled: the tests are left out')
  subdir_done()
endif

subdir('unit/sim')
subdir('unit/pool')
subdir('unit/base')
subdir('stress/fuzz')
subdir('unit/flush')
subdir('integration')
subdir('stress/threads')
subdir('support/staged')
subdir('stress/faults')
subdir('stress/random')
subdir('unit/neighbours')
subdir('unit/observe')
subdir('integration/cli')
