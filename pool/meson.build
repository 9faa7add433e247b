pool_sources = files('allowance.c', 'budget.c', 'fences.c', 'ladder.c', 'ledger.c', 'mappings.c', 'moving.c', 'swap.c', 'pool.c',
  'release.c', 'tensors.c', 'turns.c',
  'arena/accounts.c', 'arena/arena.c', 'arena/borrow.c', 'arena/compact.c', 'arena/events.c',
  'arena/growth.c', 'arena/runs.c', 'arena/lanes.c', 'arena/place.c',
  'arena/quick_list.c', 'arena/ranges.c', 'arena/release.c',
  'base/bins.c', 'base/hash_table.c', 'base/slab.c',
  'cache/allocate.c', 'cache/cache.c', 'cache/contexts.c', 'cache/release.c', 'cache/small.c',
  'policy/history.c', 'policy/plan.c',
  'pages/host.c', 'pages/move.c', 'pages/page_table.c', 'pages/pages.c', 'pages/program.c', 'pages/stand_ins.c')
