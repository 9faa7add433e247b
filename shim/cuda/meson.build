cuda_sources = files('backend.c', 'capture.c', 'context.c', 'device.c', 'events.c', 'gate.c',
  'host_pages.c', 'launches.c', 'mempool.c', 'moves.c', 'pause.c', 'stand_ins.c', 'stream.c')
