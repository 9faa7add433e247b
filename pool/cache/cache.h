/* The block cache of one card: whole driver allocations, kept for reuse and never split.
 *
 * The cache holds at most 1.25 times its peak of live bytes, plus 2% of the card. *Slack* is what a
 * live block has beyond plain_block_bytes of its request. All slack together stays under 1% of the
 * card, or of the limit. Thread-safe. */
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
  struct link member;    /* in the cache's `contexts` */
  struct bins idle, pending;
  struct size_classes size_classes; /* small idle blocks are here, and not in `idle` */
  struct link queue;                /* pending blocks, oldest first */
  size_t queued;                    /* the number of blocks in `queue` */
  struct fences fences;
  uint64_t unsettled; /* bytes given to block_return that blocks_settle has not confirmed yet */
  bool is_returning;  /* some block awaits blocks_settle, even if it adds nothing to `unsettled` */
};

enum cached_state {
  CACHED_LIVE,
  CACHED_LEAVING, /* a thread is in the driver with it, and has dropped the lock */
  CACHED_PENDING,
  CACHED_IDLE,
};

struct cached {
  struct bin_entry entry; /* `entry.bytes` is the length of the driver's allocation */
  struct link queued;     /* in its context's queue if pending, in the cache's `ages` if idle */
  uint64_t address;
  uint64_t requested;
  uint64_t serial;
  uint64_t seqno; /* of the block's fence, while it is pending */
  struct context_cache *local;
  struct run *run;   /* of a small block; null for a large one */
  uint32_t freed_at; /* ms, by budget_time */
  uint8_t state;
  uint8_t tag;
  bool uncacheable; /* its free goes to the driver */
};

struct cache {
  atomic_bool lock;
  /* Taken before `lock`. Held while blocks go back to the driver, and to change `contexts`. */
  pthread_mutex_t return_lock;
  pthread_mutex_t turnstile; /* held while waiting for `return_lock`, so that waiters take turns */
  struct budget *budget;
  struct hash_table blocks;
  struct slab records;
  struct driver_pages pages;
  struct link contexts;
  struct link ages;                /* idle blocks, oldest first */
  uint64_t live, peak_live, slack; /* bytes; the live ones as requested */
  uint64_t held;                   /* real lengths of all blocks in the hash table */
  gauge large_idle;                /* bytes of the idle large blocks */
  uint64_t large_freed;            /* bytes of the large blocks that are leaving, pending or idle */
  uint64_t unsettled;              /* the sum of each context's `unsettled` */
  gauge pending;                   /* bytes of pending and leaving blocks, plus `unsettled` */
  gauge idle;
  gauge retired; /* bytes that have turned from pending to idle, since the start */
  uint64_t allocations, frees;
  uint64_t pinned, frees_at_pinning; /* see note_pinning */
};

/* How a block is freed. */
struct free_options {
  void *stream;      /* if not null, the driver frees the block in this stream's order */
  bool postpone;     /* record a fence instead of waiting for the context */
  uint64_t keep;     /* unless `postpone` is set, a block longer than this is not cached */
  uint64_t too_long; /* result: the block's length if `keep` kept it out of the cache, or else 0 */
};

void cache_init(struct cache *cache, struct budget *budget);
void cache_destroy(struct cache *cache);

/* Contexts: contexts.c, which also has the context_cache_ functions of pool.h */

struct context_cache *cache_add_context(struct cache *cache, void *context);
/* Forgets the blocks of a destroyed context, which the driver has freed along with it. */
void cache_close_context(struct cache *cache, const void *context);

/* Allocating: allocate.c */

int cache_allocate(struct cache *cache, const struct request *request, uint64_t *address);

/* A small block of the ledger shares the driver's pages with the cache's blocks, so the budget is
 * charged for its page and not for the block. STATUS_FULL if a new page passes the limit: the block
 * has then been freed. */
int cache_add_forwarded(struct cache *cache, struct forwarded *allocation);
void cache_remove_forwarded(struct cache *cache, const struct forwarded *allocation);

/* Blocks: cache.c */

/* Declines an address at which no block of the cache starts. STATUS_INVALID for a double free. */
int cache_free(struct cache *cache, uint64_t address, struct free_options *how,
               struct block_info *info);

/* `address` is the start of a driver allocation. STATUS_INVALID if the program has freed it. */
int cache_describe(struct cache *cache, uint64_t address, struct block_info *info);
/* Another process or device may keep a reference to this block, so its free goes to the driver. */
void cache_mark_exported(struct cache *cache, uint64_t address);

/* Polls the fences, and makes idle the pending blocks whose fences have retired. */
void cache_collect(struct cache *cache);

/* Both add the cache's figures to those that the caller passes in. */
void cache_count(struct cache *cache, struct totals *totals);
void cache_count_tags(struct cache *cache, uint64_t live[BLOCK_TAGS]);

/* Giving back: release.c */

/* Gives back idle blocks that were freed at least `age` ms ago, oldest first, until `bytes` are
 * reached. Returns the sum of their lengths, which for small blocks is not what the card gains. */
uint64_t cache_release(struct cache *cache, uint64_t bytes, uint32_t age);

/* The bytes that the card would get if all idle blocks went back. cache_idle_room takes no lock,
 * and misses blocks that another thread is giving back. cache_obtainable waits for that thread's
 * batch. */
static inline uint64_t cache_idle_room(const struct cache *cache) {
  return gauge_read(&cache->large_idle) + gauge_read(&cache->pages.idle);
}
uint64_t cache_obtainable(struct cache *cache);
