cuda_sources = files('backend.c', 'capture.c', 'context.c', 'device.c', 'events.c', 'gate.c',
  'host_pages.c', 'mempool.c', 'stand_ins.c', 'stream.c')
cuda_sources += files('paging/launches.c')

cuda_sources += files('paging/moves.c', 'paging/pause.c')
