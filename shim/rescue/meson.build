rescue_sources = files('callbacks.c', 'cure.c', 'flush.c', 'garbage.c', 'idle.c', 'outcome.c',
  'rescue.c', 'series.c', 'stacks.c')
