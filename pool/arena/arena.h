/* The arena of one card: stream-ordered blocks, cut from addresses that get pages on demand.
 *
 * Thread-safe. No call waits for the device, and none records an event or orders a stream while it
 * holds the arena's lock. Lock order: the arena, then `events_lock`, a lane's quick list or its
 * fences. */
#pragma once

#include "pool/arena/lane.h"
#include "pool/arena/stages.h"

/* Open lanes that can put off their seal: one for each bit of a word. Further ones are eager. */
enum { LAZY_LANES = 64 };

struct account {
  struct arena *arena;
  void *owner;
  /* Requested bytes, under the arena's lock. Blocks on a quick list still count. */
  uint64_t used;
  uint64_t high[MARKS];
  gauge threshold;
  _Atomic bool may_wait;
  struct account *next;
};

struct arena {
  /* Read without the lock. `bytes` is 0 until the addresses are reserved. */
  _Atomic uint64_t bytes;
  uint64_t base;
  struct budget *budget;
  struct lane *_Atomic lazy[LAZY_LANES];
  _Alignas(CACHE_LINE) _Atomic uint64_t unsealed; /* a bit for each of those with an open seqno */
  _Atomic bool host_has_waited;                   /* since a request last polled */

  _Alignas(CACHE_LINE) pthread_mutex_t lock;
  struct ranges ranges;
  struct pages pages;
  struct hash_table open_lanes; /* by id */
  struct link lanes;            /* open ones, and closed ones with fences to come */
  struct link unused_lanes;     /* none is ever freed */
  struct link quick_lanes;      /* whose quick lists may hold blocks */
  bool closed_lanes;            /* there have been any */
  uint16_t walks;
  uint64_t lazy_taken; /* a bit for each place in `lazy` */
  struct account *accounts;
  uint32_t flushes, flushed_at; /* see account_add */
  uint64_t stitching_paid_at;   /* ns; see stitch_to_save */
  uint64_t longest_freed;
  struct stages stages;
  uint64_t blocks, taken; /* the number and length of those that are live or on a quick list */
  uint64_t live, allocations, frees;
  gauge freed; /* bytes that have turned idle or unmapped, or were freed by the driver, so far */

  _Alignas(CACHE_LINE) pthread_mutex_t events_lock;
  struct hash_table events; /* for each of the program's, the fences that it is behind */
};

/* False if the host has no memory. */
bool arena_init(struct arena *arena, struct budget *budget);
void arena_destroy(struct arena *arena);

static inline bool arena_contains(const struct arena *arena, uint64_t address) {
  uint64_t bytes = atomic_load_explicit(&arena->bytes, memory_order_acquire);
  return bytes && address - arena->base < bytes;
}

/* pool.h describes the calls of like names, and has those on a lane or an account. */

/* Blocks: arena.c */

/* Declines if there are no addresses for the block. `context` is that of a plain block. */
int arena_allocate(struct arena *arena, struct request *request, void *context, uint64_t *address);
int arena_free(struct arena *arena, const struct free_request *request, uint64_t address,
               struct block_info *info);
int arena_describe(struct arena *arena, uint64_t address, struct block_info *info);
void arena_mark(struct arena *arena, uint64_t address, bool marked);
void arena_close_context(struct arena *arena, const void *context);

/* Both add to what is there, and include the program's pages. */
void arena_count(struct arena *arena, struct totals *totals);
void arena_count_tags(struct arena *arena, uint64_t live[BLOCK_TAGS]);

/* Accounts: accounts.c */

struct account *arena_add_account(struct arena *arena, void *owner);
/* Idle bytes that the accounts' thresholds ask to keep. */
uint64_t arena_kept(struct arena *arena);

/* Lanes: lanes.c */

int arena_open_lane(struct arena *arena, uint64_t id, struct queue queue, struct lane_traits traits,
                    const void *thread, struct lane **lane);
/* By the id or, if that is 0, by the stream. A `thread` must then have opened it, unless null. */
struct lane *arena_find_lane(struct arena *arena, uint64_t id, const void *thread,
                             const void *stream);
void arena_seal(struct arena *arena, const void *stream);
/* Retires the open seqnos of streams that are idle. It records nothing, so it cannot block. */
void arena_retire_idle_lanes(struct arena *arena);

/* The program's events: events.c */

void arena_forget_event(struct arena *arena, const void *event);

/* Giving back: release.c */

/* Seals what it can, and makes idle what has retired. */
void arena_collect(struct arena *arena);

/* Unmaps idle pages that are at least `age` ms old, until `bytes` are reached or a batch is full.
 * Returns the bytes that the card got back. */
uint64_t arena_release(struct arena *arena, uint64_t bytes, uint32_t age, bool guards_too);

/* What the card would get if all idle pages went back. */
uint64_t arena_obtainable(struct arena *arena);

int arena_regrant(struct arena *arena);

/* compact.c: gives back about this much of the idle slots on pages that have blocks. Call it during
 * a pause. */
void arena_compact(struct arena *arena, uint64_t bytes);

/* With the arena's lock: calls `visit` on each live block. */
void arena_visit_blocks(struct arena *arena, void (*visit)(struct span, void *context, void *),
                        void *argument);
