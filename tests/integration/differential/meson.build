differential = executable('differential',
  'blocks.c', 'capture.c', 'contents.c', 'contexts.c', 'main.c', 'pools.c', 'queries.c', 'record.c',
  dependencies: sim_dep)

wrong_preload = shared_module('wrong_preload', 'selftest/wrong_preload.c',
  dependencies: [cuda_headers, libdl])
fatal_preload = shared_module('fatal_preload', 'selftest/fatal_preload.c',
  dependencies: [cuda_headers, libdl])

executable('cost-programs', 'cost/calls.c', 'cost/main.c', 'cost/meter.c', 'cost/shapes.c',
  dependencies: [sim_dep, meson.get_compiler('c').find_library('m')])
wasteful_preload = shared_module('wasteful_preload', 'selftest/wasteful_preload.c',
  dependencies: [cuda_headers, libdl])
