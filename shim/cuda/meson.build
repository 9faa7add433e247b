cuda_sources = files('backend.c', 'capture.c', 'context.c', 'device.c', 'events.c', 'gate.c', 'mempool.c', 'pause.c',
  'stand_ins.c', 'stream.c')
