flush_sources = files('../callers.c', 'api.c', 'asker.c', 'callbacks.c', 'errands.c', 'flush.c',
  'objects.c', 'python.c', 'script.c')
