api_sources = files('api.c')
hooks_sources = api_sources + files('allocate.c', 'arrays.c', 'bindings.c', 'contexts.c', 'dlsym.c',
  'events.c', 'forward.c', 'free.c', 'generated.c', 'handles.c', 'launches.c', 'lookup.c', 'mappings.c', 'pointers.c',
  'max.c', 'mempools.c', 'primary.c', 'sizing.c', 'streams.c', 'swap.c', 'synchronize.c')
hooks_sources += files('dlopen.c', 'graphs.c', 'ipc.c', 'modules.c', 'peer_copies.c', 'pinning.c')
