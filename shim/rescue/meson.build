rescue_sources = files('callbacks.c', 'cover.c', 'flush.c', 'garbage.c', 'handled.c', 'idle.c',
  'outcome.c', 'rescue.c', 'series.c', 'stacks.c', 'way.c')
