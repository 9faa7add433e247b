neighbours_sources = files('appeal.c', 'asks.c', 'folder.c', 'host_room.c', 'list.c', 'order.c',
  'publish.c', 'queue.c', 'record.c', 'self.c', 'shown_card.c')
