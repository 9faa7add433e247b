base_sources = files('host_memory.c', 'json.c', 'log.c', 'nvml.c', 'paths.c', 'sizes.c',
  'symbols.c', 'tasks.c', 'thread.c', 'write.c')
