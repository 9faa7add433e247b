hooks_sources = files('allocate.c', 'api.c', 'arrays.c', 'consumers.c', 'contexts.c', 'dlsym.c',
  'forward.c', 'free.c', 'launches.c', 'lookup.c', 'mappings.c', 'pointers.c', 'pools.c',
  'primary.c', 'sizing.c', 'streams.c', 'swap.c', 'synchronize.c', 'waits.c')
