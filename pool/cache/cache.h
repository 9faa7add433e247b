/* The block cache of one card: whole driver allocations, kept for reuse and never split.
 *
 * It holds at most 1.25 times its peak of live bytes plus 2% of the card, and live blocks are
 * longer than requested by under 1% of the card or the limit in all. Thread-safe. */
#pragma once

#include "pool/base/bins.h"
#include "pool/base/hash_table.h"
#include "pool/base/slab.h"

#include "pool/cache/small.h"
#include "pool/core/budget.h"
#include "pool/core/fences.h"

/* The part of the cache that belongs to one context. */
struct context_cache {
  struct cache *cache;
  void *context;

  _Atomic bool shared;   /* other contexts may use its blocks, so each one is really freed */
  atomic_uint teardowns; /* calls under way that may destroy the context; see listed_block */
  struct link member;
  struct bins idle, pending;
  struct size_classes size_classes; /* small idle blocks are here, and not in `idle` */
  struct link queue;                /* pending blocks, oldest first */
  size_t queued;
  struct fences fences;
  uint64_t unsettled; /* bytes on their way back to the card */
  bool is_returning;  /* blocks are on their way, even if they free no page */
};

enum cached_state {
  CACHED_LIVE,
  CACHED_LEAVING, /* a thread is in the driver with it, and has dropped the lock */
  CACHED_PENDING,
  CACHED_IDLE,
};

struct cached {
  struct bin_entry entry; /* its real length */
  struct link queued;     /* in its context's queue if pending, in the cache's `ages` if idle */
  uint64_t address;
  uint64_t requested;
  uint64_t serial;
  uint64_t seqno; /* of the last free that did not wait */
  struct context_cache *local;
  struct run *run;   /* of a small block */
  uint32_t freed_at; /* the budget's time */
  uint8_t state;
  uint8_t tag;
  bool uncacheable; /* its free goes to the driver */
};

struct cache {
  atomic_bool lock;
  /* Held, outside `lock`, while blocks go back to the driver, and to change the list of contexts.
   */
  pthread_mutex_t return_lock;
  pthread_mutex_t turnstile; /* held while waiting for `return_lock` */
  struct budget *budget;
  struct hash_table blocks;
  struct slab records;
  struct driver_pages pages;
  struct link contexts;
  struct link ages; /* idle blocks, oldest first */
  uint64_t live, peak_live, slack;
  uint64_t held;        /* real lengths of all blocks in the hash table */
  gauge large_idle;     /* of the blocks that share no page */
  uint64_t large_freed; /* of those, all but the live ones */
  uint64_t unsettled;   /* of all contexts */
  gauge pending;        /* leaving and unsettled ones too */
  gauge idle;
  gauge retired; /* bytes that have turned from pending to idle, since the start */
  uint64_t allocations, frees;
  uint64_t pinned, frees_at_pinning; /* see note_pinning */
};

/* How a block is freed. */
struct free_options {
  void *stream;      /* if not null, the driver frees it in the order of this stream */
  bool postpone;     /* fence it instead of waiting */
  uint64_t keep;     /* a longer block goes straight back, if the call waits anyway */
  uint64_t too_long; /* set to its length if it did */
};

void cache_init(struct cache *cache, struct budget *budget);
void cache_destroy(struct cache *cache);

/* Contexts: contexts.c, which also has the context_cache calls of pool.h */

struct context_cache *cache_add_context(struct cache *cache, void *context);
/* Forgets the blocks of a context that is gone, and took them along. */
void cache_close_context(struct cache *cache, const void *context);

/* Allocating: allocate.c */

int cache_allocate(struct cache *cache, const struct request *request, uint64_t *address);

/* A small block of the ledger shares pages with the cache's, and its page is charged in its stead.
 * STATUS_FULL if that passes the limit: the block has then been freed. */
int cache_add_forwarded(struct cache *cache, struct forwarded *allocation);
void cache_remove_forwarded(struct cache *cache, const struct forwarded *allocation);

/* Blocks: cache.c */

/* Declines an address at which no block of the cache starts. */
int cache_free(struct cache *cache, uint64_t address, struct free_options *how,
               struct block_info *info);

/* `address` is the start of a driver allocation. STATUS_INVALID if the program has freed it. */
int cache_describe(struct cache *cache, uint64_t address, struct block_info *info);
/* Someone outside may keep a reference to this block: it will really be freed. */
void cache_mark_exported(struct cache *cache, uint64_t address);

/* Makes idle what has retired. */
void cache_collect(struct cache *cache);

/* Both add to what is there. */
void cache_count(struct cache *cache, struct totals *totals);
void cache_count_tags(struct cache *cache, uint64_t live[BLOCK_TAGS]);

/* Giving back: release.c */

/* Gives back idle blocks that are at least `age` ms old, oldest first, until `bytes` are reached.
 * Returns the bytes that it took out of the cache. */
uint64_t cache_release(struct cache *cache, uint64_t bytes, uint32_t age);

/* What the card would get if all idle blocks went back. Only the second call takes the locks, and
 * so misses no block that another thread is giving back. */
static inline uint64_t cache_idle_room(const struct cache *cache) {
  return gauge_read(&cache->large_idle) + gauge_read(&cache->pages.idle);
}
uint64_t cache_obtainable(struct cache *cache);
