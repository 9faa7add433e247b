/* The parts of a pool, for the files that bring them together. */
#pragma once

#include "pool/allowance.h"
#include "pool/arena/arena.h"
#include "pool/cache/cache.h"
#include "pool/ledger.h"
#include "pool/policy/plan.h"
#include "pool/tensors.h"

/* Under the arena's lock, but for the gauges. */
struct moving {
  uint64_t launches;
  struct candidate *plan;
  size_t count, capacity;
  gauge not_before, patience; /* ns */
  gauge spilled_at;           /* ns: when a ladder last came to its spill */
  gauge moved, paused_ns;
};

struct pool {
  struct arena arena;
  struct budget budget;
  struct allowance allowance;
  struct cache cache;
  struct ledger ledger;
  struct tensors tensors;
  struct moving moving;
  gauge retired_at_tick; /* the cache's figure */
  _Atomic bool stopping, has_plain_in_arena;
};

/* Bytes whose fences have retired, since the start. */
static inline uint64_t pool_retired(const struct pool *pool) {
  return gauge_read(&pool->cache.retired) + gauge_read(&pool->arena.freed);
}

/* release.c: frees a block of the cache, and gives back what is then over the allowance. */
int pool_free_cached(struct pool *pool, const struct free_request *request, uint64_t address,
                     struct block_info *info);

/* moving.c: sends pages to the host until the card has this much room. False if none went. */
bool pool_evict(struct pool *pool, uint64_t room);
/* swap.c: with the arena's lock, in a pause. `room` is what the plan took the card to have. */
void swap_pages(struct pool *pool, const struct candidate *plan, size_t count, uint64_t room);
