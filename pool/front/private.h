/* The parts of a pool, for the files that bring them together. */
#pragma once

#include "pool/arena/arena.h"
#include "pool/cache/cache.h"
#include "pool/core/allowance.h"
#include "pool/front/ledger.h"
#include "pool/paging/plan.h"
#include "pool/paging/tensors.h"

/* Under the arena's lock, but for the gauges. */
struct moving {
  uint64_t launches;
  struct candidate *plan;
  size_t capacity;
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
/* The first three need the arena's lock. A page is empty once it has had no tensor for so many
 * launches, and the room is what pages may take of the card. */
bool moving_can_move(struct pool *pool, const struct page *page);
bool moving_is_empty(struct pool *pool, const struct page *page, uint64_t launches);
uint64_t moving_room(struct pool *pool);
/* False if the device does not fall quiet, or failed to lately. Hold no lock. */
bool moving_pause(struct pool *pool);
void moving_resume(struct pool *pool, uint64_t start, uint64_t moved);

/* turns.c: before a new tensor is used; and once tensors are no longer known. */
void turns_admit(struct pool *pool, struct span tensor);
void turns_end(struct pool *pool);

/* swap.c: with the arena's lock, in a pause. `room` is what the plan took the card to have. */
void swap_pages(struct pool *pool, const struct candidate *plan, size_t count, uint64_t room);
