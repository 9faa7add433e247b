/* The arena of one card: stream-ordered blocks, cut from addresses that get pages on demand.
 *
 * A range is handed out again only once its fence has retired, or to a stream that is ordered
 * behind that fence. It is unmapped only once the fence has retired. Thread-safe. No call waits for
 * the device. Lock order: the arena, then a lane's shelf or its fences. */
#pragma once

#include "pool/arena/lane.h"
#include "pool/block.h"
#include "pool/pages/pages.h"

/* Lanes that can put off their seal: one for each bit of a word. Further ones are eager. */
enum { LAZY_LANES = 64 };

struct arena {
  /* Read without the lock. `bytes` is 0 until the addresses are reserved. */
  _Atomic uint64_t bytes;
  uint64_t base;
  struct budget *budget;
  uint64_t idle_period; /* ns */
  struct lane *_Atomic lazy[LAZY_LANES];
  _Alignas(CACHE_LINE) _Atomic uint64_t unsealed; /* a bit for each of those with an open ticket */

  _Alignas(CACHE_LINE) pthread_mutex_t lock;
  struct ranges ranges;
  struct pages pages;
  struct index blocks;     /* taken ranges by address */
  struct index open_lanes; /* by id */
  struct lane *lanes;      /* closed ones too; none is freed */
  unsigned lane_count;
  struct tenant *tenants;
  uint32_t intrusions, intruded_at; /* see tenant_count */
  uint64_t thrift_paid_at;          /* ns; see stitch_to_save */
  uint64_t longest_freed;
  uint64_t live, allocations, frees;
  gauge freed; /* bytes that have turned idle or void, or were freed by the driver, so far */
};

/* How far a request may go. Each effort includes those before it. */
enum effort {
  EFFORT_PLAIN,  /* idle ranges, its stream's pending ones, and new pages */
  EFFORT_BORROW, /* any zone, pending pages at a fresh address, other streams' pending memory */
  EFFORT_SPILL,  /* host pages */
  EFFORT_LAST,   /* the card's headroom */
};

struct order {
  struct lane *lane; /* null for a spilled block that is not stream-ordered */
  struct tenant *tenant;
  uint64_t bytes;
  uint64_t headroom; /* to leave free on the card */
  const void *thread;
  /* If not null, set when the block was put together from several queued frees, and the card had no
   * room for it. */
  bool *rescued;
  enum effort effort;
  uint8_t tag;
};

void arena_init(struct arena *arena, struct budget *budget, uint64_t idle_period);
/* Frees the host's memory only. */
void arena_destroy(struct arena *arena);

static inline bool arena_contains(const struct arena *arena, uint64_t address) {
  uint64_t bytes = atomic_load_explicit(&arena->bytes, memory_order_acquire);
  return bytes && address - arena->base < bytes;
}

/* Blocks: arena.c */

/* Declines if there are no addresses for the block. */
int arena_allocate(struct arena *arena, const struct order *order, uint64_t *address);

/* Frees in the order of the lane's stream. With no lane, the program vouches that the block's work
 * is done. */
int arena_free(struct arena *arena, struct lane *lane, const void *thread, uint64_t address,
               struct block_facts *facts);

/* Of the live block whose requested bytes include the address; STATUS_INVALID if there is none. */
int arena_describe(struct arena *arena, uint64_t address, _Atomic uint64_t *serials,
                   struct block_facts *facts);
void arena_mark(struct arena *arena, uint64_t address, bool marked);

/* Both add to what is there. */
void arena_count(struct arena *arena, struct totals *totals);
void arena_count_tags(struct arena *arena, uint64_t live[BLOCK_TAGS]);

/* Tenants: tenants.c */

/* A tenant must outlive the arena. */
void arena_add_tenant(struct arena *arena, struct tenant *tenant);
uint64_t arena_tenant_used(struct arena *arena, struct tenant *tenant, uint64_t high[MARKS]);
void arena_reset_mark(struct arena *arena, struct tenant *tenant, int mark);
/* Frees all of its blocks. Their work must be done. */
void arena_empty_tenant(struct arena *arena, struct tenant *tenant);
/* Idle bytes that the tenants' thresholds ask to keep. */
uint64_t arena_kept(struct arena *arena);

/* Lanes: lanes.c */

/* An open lane with this token, or null. */
struct lane *arena_find_stream(struct arena *arena, const void *stream);
/* Finds the lane of a stream, or makes one. `id` is not 0, and no other stream ever has it. */
int arena_open_lane(struct arena *arena, uint64_t id, struct queue queue, struct lane_traits traits,
                    const void *thread, struct lane **lane);
/* The stream is about to be destroyed. After a failure, wait for it and say that it has `drained`.
 */
int arena_close_lane(struct arena *arena, struct lane *lane, bool drained);
/* The thread is ending, and with it the streams that have this token in every thread. */
void arena_close_thread(struct arena *arena, const void *thread, const void *stream);
/* The context is gone, and its work with it. */
void arena_close_context(struct arena *arena, const void *context);

/* Seals the tickets that later work on `stream` could hold up; all of them if it is null. */
void arena_seal(struct arena *arena, const void *stream);
/* The lane's stream is about to wait for the host. Other streams borrow from it last. */
void arena_note_stall(struct arena *arena, struct lane *lane);
/* The driver has been told to free bytes of its own in the lane's order. */
void arena_note_forwarded(struct lane *lane, uint64_t bytes);

/* Giving back: arena_release.c */

/* Seals every ticket, and makes idle what has retired. */
void arena_collect(struct arena *arena);

/* Unmaps idle pages that are at least `age` ms old, until `bytes` are reached or a batch is full.
 * Returns the bytes that the card got back. */
uint64_t arena_release(struct arena *arena, uint64_t bytes, uint32_t age);

/* Grants every mapped page again, after the backend has gained a peer. */
int arena_regrant(struct arena *arena);
