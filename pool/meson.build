pool_sources = files(
  'arena/accounts.c', 'arena/arena.c', 'arena/borrow.c', 'arena/compact.c', 'arena/events.c',
  'arena/growth.c', 'arena/lanes.c', 'arena/place.c', 'arena/quick_list.c', 'arena/ranges.c',
  'arena/release.c', 'arena/runs.c',
  'base/bins.c', 'base/hash_table.c', 'base/slab.c',
  'cache/allocate.c', 'cache/cache.c', 'cache/contexts.c', 'cache/release.c', 'cache/small.c',
  'core/allowance.c', 'core/budget.c', 'core/fences.c',
  'front/ladder.c', 'front/ledger.c', 'front/mappings.c', 'front/pool.c', 'front/release.c',
  'pages/host.c', 'pages/move.c', 'pages/page_table.c', 'pages/pages.c', 'pages/program.c',
  'pages/stand_ins.c',
  'paging/history.c', 'paging/moving.c', 'paging/plan.c', 'paging/swap.c', 'paging/tensors.c',
  'paging/turns.c')
