cuda_sources = files('addresses.c', 'backend.c', 'capture.c', 'context.c', 'device.c', 'events.c', 'gate.c',
  'host_pages.c', 'mempool.c', 'stand_ins.c', 'stream.c')
cuda_sources += files('paging/arguments.c', 'paging/blind.c', 'paging/copies.c', 'paging/graphs.c',
  'paging/operands.c', 'paging/pinned.c', 'paging/record.c', 'paging/sources.c', 'paging/usage.c',
  'paging/work.c')

kernels_text = import('fs').read('paging/kernels.ptx').replace('\n', '\\n')
cuda_sources += [configure_file(input: 'paging/kernels.c.in', output: 'kernels.c',
  configuration: {'TEXT': kernels_text})]
cuda_sources += files('paging/buffers.c', 'paging/channels.c', 'paging/inspector.c',
  'paging/mover.c', 'paging/pause.c', 'paging/room.c', 'paging/timers.c')
cuda_sources += files('sharing/borrower.c', 'sharing/lender.c')
# This needs no driver.
ticket_sources = files('sharing/ticket.c')
cuda_sources += ticket_sources
