differential = executable('differential',
  'blocks.c', 'capture.c', 'contents.c', 'contexts.c', 'main.c', 'pools.c', 'queries.c', 'record.c',
  dependencies: sim_dep)

differential_run = find_program('run')
differential_cases = {
  'pool': [['--library', libgpushim], {}],
  'risky': [['--library', libgpushim, '--risky'], {}],
  'eager-card': [['--library', libgpushim, '--seed', '2', '--risky'], {'SIM_EAGER': '1'}],
  'async-free': [['--library', libgpushim, '--seed', '3', '--risky'], {'GPUSHIM_FREE': 'async'}],
  'rescue': [['--library', libgpushim, '--seed', '4', '--risky'], {'GPUSHIM_MODE': 'rescue'}],
}
foreach name, case : differential_cases
  # Simulated work runs only when something waits for it, so a drain always meets its deadline.
  test(name, differential_run, suite: 'differential', timeout: 120,
    env: case[1] + {'GPUSHIM_DRAIN_TIMEOUT': '20ms'},
    args: ['--program', differential, '--operations', '30000', '--no-drops'] + case[0])
endforeach

wrong_preload = shared_module('wrong_preload', 'selftest/wrong_preload.c',
  dependencies: [cuda_headers, libdl])
fatal_preload = shared_module('fatal_preload', 'selftest/fatal_preload.c',
  dependencies: [cuda_headers, libdl])
test('runner', find_program('selftest/test_run.py'), suite: 'differential', timeout: 120,
  args: [differential, wrong_preload, fatal_preload])
