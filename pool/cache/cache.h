/* The block cache of one card: whole driver allocations, kept for reuse and never split.
 *
 * It holds at most 1.25 times its peak of live bytes plus 2% of the card, and live blocks are
 * longer than requested by under 1% of the card in all. Thread-safe. */
#pragma once

#include "pool/base/bins.h"
#include "pool/base/hash_table.h"
#include "pool/base/slab.h"
#include "pool/block.h"
#include "pool/budget.h"
#include "pool/fences.h"

/* The part of the cache that belongs to one context. */
struct home {
  void *context;
  _Atomic bool shared;      /* other contexts may use its blocks, so each one is really freed */
  _Atomic unsigned endings; /* calls under way that may destroy the context; see listed_block */
  struct link member;
  struct bins idle, pending;
  struct link queue; /* pending blocks, oldest first */
  size_t queued;
  struct fences fences;
  uint64_t unsettled; /* bytes on their way back to the card */
};

enum cached_state {
  CACHED_LIVE,
  CACHED_LEAVING, /* a thread is in the driver with it, and has dropped the lock */
  CACHED_PENDING,
  CACHED_IDLE,
};

struct cached {
  struct bin_entry entry; /* its real length */
  struct link order;      /* in the home's queue if pending, in the cache's `ages` if idle */
  uint64_t address;
  uint64_t requested;
  uint64_t serial;
  uint64_t ticket; /* of the last free that did not wait */
  struct home *home;
  uint32_t freed_at; /* the budget's time */
  enum cached_state state;
  uint8_t tag;
  bool exported;
};

struct cache {
  pthread_mutex_t lock;
  /* Held, outside `lock`, while blocks go back to the driver, and to change the list of homes. */
  pthread_mutex_t return_lock;
  struct budget *budget;
  struct index blocks;
  struct stock records;
  struct link homes;
  struct link ages; /* idle blocks, oldest first */
  uint64_t live, peak_live, slack;
  uint64_t held; /* real lengths of all blocks in the index */
  gauge pending; /* leaving and unsettled ones too */
  gauge idle;
  gauge retired; /* bytes that have turned from pending to idle, since the start */
  uint64_t allocations, frees;
};

/* How a block is freed. */
struct disposal {
  void *stream;      /* if not null, the driver frees it in the order of this stream */
  bool postpone;     /* fence it instead of waiting */
  uint64_t keep;     /* a longer block goes straight back, if the call waits anyway */
  uint64_t too_long; /* set to its length if it did */
};

/* What a request takes from the card in any case: the driver gives long blocks whole pages. */
static inline uint64_t cache_natural_bytes(uint64_t bytes) {
  return round_up(bytes, bytes > SLOT_BYTES ? SLOT_BYTES : BLOCK_ALIGNMENT);
}

void cache_init(struct cache *cache, struct budget *budget);
void cache_destroy(struct cache *cache);

/* Homes: homes.c */

/* A home can be added again after it was removed. */
void home_init(struct home *home, const struct backend *backend);
void cache_add_home(struct cache *cache, struct home *home, void *context);
/* Forgets the blocks of a context that is gone, and took them along. */
void cache_remove_home(struct cache *cache, struct home *home);

/* Blocks: cache.c */

int cache_allocate(struct cache *cache, struct home *home, uint64_t bytes, uint8_t tag,
                   uint64_t headroom, uint64_t *address);

/* Declines an address at which no block of the cache starts. */
int cache_free(struct cache *cache, uint64_t address, struct disposal *how,
               struct block_facts *facts);

/* `address` is the start of a driver allocation. STATUS_INVALID if the program has freed it. */
int cache_describe(struct cache *cache, uint64_t address, _Atomic uint64_t *serials,
                   struct block_facts *facts);
/* Someone outside may keep a reference to this block: it will really be freed. */
void cache_mark_exported(struct cache *cache, uint64_t address);

/* Makes idle what has retired. */
void cache_collect(struct cache *cache);

/* Both add to what is there. */
void cache_count(struct cache *cache, struct totals *totals);
void cache_count_tags(struct cache *cache, uint64_t live[BLOCK_TAGS]);

/* Giving back: cache_release.c */

/* Gives back idle blocks that are at least `age` ms old, oldest first, until `bytes` are reached.
 * Returns the bytes that it took out of the cache. */
uint64_t cache_release(struct cache *cache, uint64_t bytes, uint32_t age);

/* Gives back the idle blocks that share a page of the driver's. Only then does it show what room
 * they make. */
void cache_release_small(struct cache *cache);
