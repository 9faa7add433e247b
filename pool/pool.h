/* Everything that gpushim keeps for one card, and the rules for how much of it may stay idle.
 * Thread-safe. */
#pragma once

#include "pool/allowance.h"
#include "pool/arena/arena.h"
#include "pool/cache/cache.h"
#include "pool/ledger.h"

struct pool_settings {
  uint64_t total;
  uint64_t limit; /* or UINT64_MAX */
  uint64_t spill;
  uint64_t idle;          /* ns, or UINT64_MAX for never */
  uint64_t drain_timeout; /* ns */
};

struct pool {
  struct arena arena;
  struct pool_settings settings;
  struct budget budget;
  struct allowance allowance;
  struct cache cache;
  struct ledger ledger;
  gauge retired_at_tick; /* the cache's figure */
  _Atomic bool stopping; /* the process is exiting: only pool_release still gives pages back */
};

void pool_init(struct pool *pool, const struct backend *backend, void *device,
               struct pool_settings settings);
/* Frees the host's memory only, for the tests' leak checks. The library keeps its pools to the end.
 */
void pool_destroy(struct pool *pool);

/* What a request that could spill must leave free on the card. */
static inline uint64_t pool_headroom(const struct pool *pool, enum effort effort) {
  return pool->settings.spill && effort != EFFORT_LAST
             ? lesser(128 * MIB, pool->settings.total / 64)
             : 0;
}

/* A block that is not stream-ordered: from the cache or, to spill, from the arena. */
int pool_allocate(struct pool *pool, struct home *home, const struct order *order,
                  uint64_t *address);

/* Frees a block of the cache, and gives back what is then over the allowance. */
int pool_free(struct pool *pool, uint64_t address, void *stream, bool postpone,
              struct block_facts *facts);

struct totals pool_totals(struct pool *pool);
void pool_count_tags(struct pool *pool, uint64_t live[BLOCK_TAGS]);

/* Bytes whose fences have retired, since the start. */
uint64_t pool_retired(const struct pool *pool);
/* Moves whenever memory comes free, in the pool or back to the card. */
uint64_t pool_progress(const struct pool *pool);

/* Makes idle what has retired. */
void pool_collect(struct pool *pool);

/* Gives back at least `bytes` of what is idle, if there is that much. Returns how much it was. */
uint64_t pool_release(struct pool *pool, uint64_t bytes);

/* Gives back the arena's idle pages beyond `keep` bytes. */
uint64_t pool_trim_arena(struct pool *pool, uint64_t keep);

/* Whether the arena may have something to give back once its frees retire. Cheap if it has not. */
bool pool_has_surplus(struct pool *pool);
/* Collects, and gives back what is over the allowance. For when the program has waited. */
void pool_shed(struct pool *pool);

/* How often pool_tick should run, in ns. */
uint64_t pool_tick_interval(uint64_t idle);
/* Gives back what has been idle for too long, and all of it if the card is nearly full. */
void pool_tick(struct pool *pool);
