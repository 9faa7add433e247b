neighbours_sources = files('folder.c', 'list.c', 'order.c', 'publish.c', 'record.c', 'self.c',
  'turns.c')
