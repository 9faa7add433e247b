frameworks_sources = files('callers.c', 'objects.c', 'python.c', 'requester.c', 'script.c')
