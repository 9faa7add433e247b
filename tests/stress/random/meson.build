random_program = executable('random', 'audit.c', 'blocks.c', 'main.c', 'places.c', 'pools.c',
  'world.c', '../../support/harness/case.c', dependencies: staged_dep)
test('random', random_program, suite: 'random', args: ['--seconds', sanitized ? '10' : '30'],
  timeout: 120)
