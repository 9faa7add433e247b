pool_sources = files('allowance.c', 'arena.c', 'arena_release.c', 'bins.c', 'borrow.c', 'budget.c',
  'cache.c', 'cache_release.c', 'fences.c', 'homes.c', 'index.c', 'ladder.c', 'lanes.c', 'ledger.c',
  'pages.c', 'place.c', 'pool.c', 'ranges.c', 'shelf.c', 'stock.c', 'tenants.c')
