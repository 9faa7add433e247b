pool_sources = files('accounts.c', 'allowance.c', 'arena.c', 'bins.c', 'borrow.c', 'budget.c',
  'cache.c', 'fences.c', 'index.c', 'ladder.c', 'lane.c', 'lanes.c', 'ledger.c', 'pages.c',
  'place.c', 'pool.c', 'ranges.c', 'release.c', 'stock.c')
