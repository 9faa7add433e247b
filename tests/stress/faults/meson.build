# Every failure in turn: see sweep.h.
faults = executable('faults', 'moves.c', 'scenarios.c', 'steps.c', 'sweep.c',
  dependencies: [staged_dep, runner_dep])
