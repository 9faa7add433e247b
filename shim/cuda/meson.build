cuda_sources = files('backend.c', 'capture.c', 'context.c', 'device.c', 'events.c', 'gate.c', 'paging/launches.c', 'mempool.c', 'paging/moves.c', 'paging/pause.c',
  'stand_ins.c', 'stream.c')
