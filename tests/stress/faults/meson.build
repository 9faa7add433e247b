# Every failure in turn: see sweep.h. To run some scenarios: tests/stress/faults/faults TEXT...
faults = executable('faults', 'scenarios.c', 'steps.c', 'sweep.c',
  dependencies: [staged_dep, runner_dep])
test('faults', faults, suite: 'faults', protocol: 'tap', timeout: 300)
