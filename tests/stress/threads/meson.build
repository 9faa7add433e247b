# Cases of the integration harness, for a build with -Db_sanitize=thread. In any other build the
# simulated driver still finds memory that was reused too early, and the deadline a deadlock.
races = executable('races', 'actors.c', 'moves.c', 'race.c', 'races.c',
  '../../support/harness/program.c', dependencies: [runner_dep, sim_dep])

executable('gate-races', 'copies.c', 'gate.c', 'race.c', '../../support/harness/program.c',
  objects: library_objects,
  link_args: [unmerged, own_unwinder],
  dependencies: [runner_dep, sim_dep])

executable('decoy-races', 'decoys.c', 'race.c', '../../support/harness/program.c',
  link_with: [decoy_library, sim_driver], dependencies: [runner_dep, sim_dep])
