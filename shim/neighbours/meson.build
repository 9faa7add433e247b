neighbours_sources = files('folder.c', 'list.c', 'order.c', 'publish.c', 'queue.c', 'record.c',
  'self.c')
