# Every failure in turn: see sweep.h.
faults = executable('faults', 'scenarios.c', 'steps.c', 'sweep.c',
  dependencies: [staged_dep, runner_dep])
