# -Bsymbolic keeps the driver's calls to itself, and the addresses it hands out, away from a preload.
sim_driver = shared_library('cuda',
  files('bindings.c', 'blocks.c', 'calls.c', 'capture.c', 'card.c', 'config.c', 'consumers.c',
    'contents.c', 'context.c', 'copy.c', 'device.c', 'event.c', 'execute.c', 'graph.c', 'inspect.c',
    'launch.c', 'nodes.c',
    'ledger.c', 'per_thread.c', 'pointer.c', 'pools.c', 'queue.c', 'region.c', 'registered.c',
    'stream.c', 'tree.c',
    'vmm.c', 'waits.c'),
  soversion: '1',
  gnu_symbol_visibility: 'hidden',
  include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl],
  link_args: '-Wl,-Bsymbolic')

sim_dep = declare_dependency(link_with: sim_driver, include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl])
