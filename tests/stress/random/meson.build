random_program = executable('random', 'audit.c', 'blocks.c', 'main.c', 'places.c', 'pools.c',
  'world.c', '../../support/harness/case.c', dependencies: staged_dep)

executable('fitting', 'fitting.c', 'loops.c', 'tensors.c', dependencies: [staged_dep, runner_dep])
