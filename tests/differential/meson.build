differential = executable('differential',
  'blocks.c', 'capture.c', 'contents.c', 'contexts.c', 'main.c', 'pools.c', 'queries.c', 'record.c',
  dependencies: sim_dep)

differential_run = find_program('run')
differential_cases = {
  'pool': [['--library', libgpushim], {}],
  'eager-card': [['--library', libgpushim, '--seed', '2'], {'SIM_EAGER': '1'}],
  'async-free': [['--library', libgpushim, '--seed', '3'], {'GPUSHIM_FREE': 'async'}],
  'rescue': [['--library', libgpushim, '--seed', '4'], {'GPUSHIM_MODE': 'rescue'}],
}
foreach name, case : differential_cases
  # Simulated work runs only when something waits for it, so a drain always meets its deadline.
  test(name, differential_run, suite: 'differential', timeout: 120,
    env: case[1] + {'GPUSHIM_DRAIN_TIMEOUT': '20ms'},
    args: ['--program', differential, '--operations', '30000'] + case[0])
endforeach

wrong_preload = shared_module('wrong_preload', 'selftest/wrong_preload.c',
  dependencies: [cuda_headers, libdl])
test('runner', find_program('selftest/test_run.py'), suite: 'differential', timeout: 120,
  args: [differential, wrong_preload])
