flush_sources = files('callbacks.c', 'flush.c')
rescue_sources = flush_sources + files('cover.c', 'garbage.c', 'handled.c', 'idle.c',
  'outcome.c', 'rescue.c', 'series.c', 'stacks.c', 'way.c')
