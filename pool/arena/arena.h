/* The arena of one card: blocks cut from reserved addresses that get pages on demand. It serves
 * stream-ordered blocks, and plain ones that spill or must be able to move.
 *
 * Thread-safe. No call waits for the program's work on the device, and none records an event or
 * orders a stream while it holds the arena's lock. Lock order: the arena's lock, then
 * `events_lock`, a lane's quick list or its fences. */
#pragma once

#include "pool/arena/lane.h"
#include "pool/arena/stages.h"

/* A *lazy* lane puts off its seal, and has a bit of `unsealed`. Once this many are open, further
 * lanes are *eager*: they seal at every free. */
enum { LAZY_LANES = 64 };

/* What one of the program's mempools uses of the arena. */
struct account {
  struct arena *arena;
  void *owner;
  /* Requested bytes, under the arena's lock. Blocks on a quick list still count. */
  uint64_t used;
  uint64_t high[MARKS];
  gauge threshold;       /* the mempool's release threshold, in bytes */
  _Atomic bool may_wait; /* see account_allow_waits */
  struct account *next;
};

struct arena {
  /* Read without the lock. `bytes` is 0 until the addresses are reserved. */
  _Atomic uint64_t bytes;
  uint64_t base;
  struct budget *budget;
  struct lane *_Atomic lazy[LAZY_LANES];
  /* A bit for each `lazy` lane with an open seqno. */
  _Alignas(CACHE_LINE) _Atomic uint64_t unsealed;
  /* The program has synchronised since a request last polled the fences. */
  _Atomic bool host_has_waited;

  _Alignas(CACHE_LINE) pthread_mutex_t lock;
  struct ranges ranges;
  struct pages pages;
  struct hash_table open_lanes; /* by id */
  struct link lanes;            /* open lanes, and closed ones with fences that have not retired */
  struct link unused_lanes;     /* closed lanes, kept for other streams; no lane is ever freed */
  struct link quick_lanes;      /* lanes whose quick lists may hold blocks */
  bool closed_lanes;            /* some lane has been closed, so one may be ready for reuse */
  uint16_t walks;               /* counts the calls of runs_visit; see a range's `mark` */
  uint64_t lazy_taken;          /* a bit for each entry of `lazy` that an open lane has */
  struct account *accounts;
  /* How often account_add has flushed other threads' lanes, and in which tick. */
  uint32_t flushes, flushed_at;
  /* The clock of stitch_to_save's rate limit, in ns. Each stitch moves it on. */
  uint64_t stitching_paid_at;
  uint64_t longest_freed; /* the requested bytes of the longest block that was ever taken back */
  struct stages stages;
  /* The number and total length of the blocks that are live or on a quick list. */
  uint64_t blocks, taken;
  uint64_t live, allocations, frees;
  /* Bytes whose frees have retired, since the start: of blocks, aliases and forwarded frees. */
  gauge freed;

  _Alignas(CACHE_LINE) pthread_mutex_t events_lock;
  struct hash_table events; /* for each of the program's events, the `points` that it is behind */
};

/* False if the host has no memory. */
bool arena_init(struct arena *arena, struct budget *budget);
void arena_destroy(struct arena *arena);

static inline bool arena_contains(const struct arena *arena, uint64_t address) {
  uint64_t bytes = atomic_load_explicit(&arena->bytes, memory_order_acquire);
  return bytes && address - arena->base < bytes;
}

/* pool.h describes the pool_ functions of like names, and declares the lane_ and account_ ones. */

/* Blocks: arena.c */

/* Declines if the arena has no addresses for the block, or the host no memory for its record.
 * `context` is that of a plain block, or null. */
int arena_allocate(struct arena *arena, struct request *request, void *context, uint64_t *address);
int arena_free(struct arena *arena, const struct free_request *request, uint64_t address,
               struct block_info *info);
int arena_describe(struct arena *arena, uint64_t address, struct block_info *info);
void arena_mark(struct arena *arena, uint64_t address, bool marked);
void arena_close_context(struct arena *arena, const void *context);

/* Both add to the figures that the caller passes in, and include the program's pages. */
void arena_count(struct arena *arena, struct totals *totals);
void arena_count_tags(struct arena *arena, uint64_t live[BLOCK_TAGS]);

/* Accounts: accounts.c */

struct account *arena_add_account(struct arena *arena, void *owner);
/* Idle bytes that the accounts' thresholds ask to keep. */
uint64_t arena_kept(struct arena *arena);

/* Lanes: lanes.c */

int arena_open_lane(struct arena *arena, uint64_t id, struct queue queue, struct lane_traits traits,
                    const void *thread, struct lane **lane);
/* The open lane with this id, or null. If `id` is 0, it looks for a lane of `stream` instead, which
 * `thread` must have opened unless that is null. */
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

/* Unmaps pages that have been idle for at least `age` ms, until `bytes` or one batch of 512 MiB is
 * reached. Those that range_guards keeps go only with `guards_too`. Returns the bytes that the card
 * got back. */
uint64_t arena_release(struct arena *arena, uint64_t bytes, uint32_t age, bool guards_too);

/* What the card would get if all idle pages went back. */
uint64_t arena_obtainable(struct arena *arena);

int arena_regrant(struct arena *arena);

/* compact.c: gives back about `bytes` of the idle slots on pages that have blocks. Call it during a
 * pause. */
void arena_compact(struct arena *arena, uint64_t bytes);

/* With the arena's lock: calls `visit` on each live block. */
void arena_visit_blocks(struct arena *arena, void (*visit)(struct span, void *context, void *),
                        void *argument);
