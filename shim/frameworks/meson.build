frameworks_sources = files('asker.c', 'callers.c', 'objects.c', 'python.c', 'script.c')
