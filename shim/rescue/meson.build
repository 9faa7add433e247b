rescue_sources = files('callbacks.c', 'flush.c', 'outcome.c', 'rescue.c')
