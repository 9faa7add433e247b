subdir('flush')
subdir('neighbours')
subdir('observe')

# These need no driver, and the command shares them.
shim_base = files('log.c', 'options.c', 'paths.c', 'sizes.c', 'values.c', 'write.c')

shim_sources = files('backend.c', 'capture.c', 'context.c', 'device.c', 'dlsym.c', 'driver.c',
  'holdings.c', 'lifetime.c', 'memory_pool.c', 'outcome.c', 'rescue.c', 'stream.c', 'thread.c',
  'watch.c',
  'hooks/allocate.c', 'hooks/arrays.c', 'hooks/consumers.c', 'hooks/contexts.c', 'hooks/free.c',
  'hooks/launches.c', 'hooks/lookup.c', 'hooks/mappings.c', 'hooks/pointers.c', 'hooks/pools.c',
  'hooks/primary.c', 'hooks/sizing.c', 'hooks/streams.c', 'hooks/synchronize.c', 'hooks/waits.c')

library_sources = (pool_sources + shim_base + shim_sources + flush_sources + neighbours_sources +
  observe_sources)
