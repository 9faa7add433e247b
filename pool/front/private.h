/* The parts of a pool, for the files that bring them together. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/cache/cache.h"
#include "pool/core/allowance.h"
#include "pool/front/ledger.h"
#include "pool/paging/pager.h"
#include "pool/sharing.h"

struct pool {
  struct arena arena;
  struct budget budget;
  struct allowance allowance;
  struct cache cache;
  struct ledger ledger;
  struct pager pager;
  struct link loans; /* under the arena's lock */
  gauge loan_count;
  gauge spilled_at;      /* ns: when a ladder last let a request spill */
  gauge retired_at_tick; /* the cache's `retired` at the last tick */
  _Atomic bool stopping, has_plain_in_arena;
};

/* Bytes whose fences have retired, since the start. */
static inline uint64_t pool_retired(const struct pool *pool) {
  return gauge_read(&pool->cache.retired) + gauge_read(&pool->arena.freed);
}

/* release.c: frees a block of the cache, and gives back what is then over the allowance. */
int pool_free_cached(struct pool *pool, const struct free_request *request, uint64_t address,
                     struct block_info *info);

/* paging.c */

/* Starts the pager, unless it runs, so that pages can move. If the host has no memory for the
 * pager, pages stay where they are made. */
void pool_start_paging(struct pool *pool);

/* sharing.c: puts off the free of a lent block until its last loan ends. Declines a block that is
 * not lent, and gives STATUS_INVALID for a second free. */
int pool_keep_if_lent(struct pool *pool, uint64_t address, struct block_info *info);
