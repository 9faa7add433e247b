/* One stream's part of the arena. A stream that frees and allocates the same few sizes gets its
 * blocks back from the lane's quick list, without the arena's lock. */
#pragma once

#include "pool/arena/points.h"

enum { QUICK_PLACES = 8, QUICK_BINNED_MAX = 512 };

/* Blocks on a quick list neither join their neighbours nor count as pending, so both the length of
 * one and the sum of all are capped. */
#define QUICK_BLOCK_MAX (16 * MIB)
#define QUICK_BYTES_MAX (32 * MIB)

/* The longer quick list of a lane whose thread contends for the arena's lock. It also serves
 * requests that are a little shorter than its blocks. */
struct quick_bins {
  struct bins bins;
  struct link ages; /* oldest first */
  unsigned count;
  uint64_t bytes;
  struct account *account; /* the account that all of its blocks belong to */
  /* The change in requested bytes from reusing blocks for other sizes, modulo 2^64. It is added to
   * `account->used` and the arena's `live` later, under the arena's lock. */
  uint64_t resized;
  bool may_waste; /* a request may take a block that is up to a quarter longer */
};

struct lane {
  /* Read by every thread that launches. They change only when the lane is opened or closed. */
  _Atomic uint64_t id; /* the stream's, or 0 while closed */
  void *_Atomic stream;
  _Atomic bool blocking; /* this and `eager`: see struct lane_traits */
  bool eager;
  struct arena *arena;

  _Alignas(CACHE_LINE) atomic_bool lock; /* for the quick list; taken after the arena's lock */
  atomic_bool is_quick; /* in the arena's `quick_lanes`; changed under both locks */
  unsigned quick_count;
  struct quick_bins *quick_bins; /* or null; set under both locks */
  uint64_t sizes[QUICK_PLACES];  /* the requested bytes of each block in `quick`, oldest first */
  struct range *quick[QUICK_PLACES];
  gauge quick_bytes;
  gauge allocations, frees;   /* those that the quick list has served */
  const void *_Atomic thread; /* the last thread to allocate here under the arena's lock */

  /* Fences that the program's events have ordered the stream behind; under `events_lock`. */
  struct points hints;

  /* The rest is under the arena's lock. */
  struct backlog backlog;
  struct points follows; /* fences that we have ordered the stream behind ourselves */
  uint64_t stalled_from; /* from this seqno on, fences may depend on the host; or 0 */
  /* When collect_lane last saw a range retire, or first saw one pending, in ns. 0 if none was
   * pending. */
  uint64_t moved_at;
  /* During another lane's search for an advance, the last seqno whose ranges that lane may take.
   * Otherwise 0. */
  uint64_t offers_until;
  unsigned requests;    /* those that missed the quick list, counted until `backlog` has bins */
  unsigned contentions; /* how often its thread has had to wait for the arena's lock */
  unsigned in_vain;     /* calls of quick_list_insert since the quick list last served a request */
  uint64_t served_before;          /* `allocations` at the last quick_list_insert */
  const void *creator;             /* the thread that opened it */
  struct link member;              /* among the arena's `lanes` or `unused_lanes` */
  struct link quick_member, donor; /* in the arena's `quick_lanes`, and in a search's `donors` */
};

static inline struct lane *lane_of(struct backlog *backlog) {
  return OWNER(backlog, struct lane, backlog);
}

/* The quick list, without the arena's lock: quick_list.c */

/* The address of a block for this request, which is now live again; or 0. */
uint64_t quick_list_take(const struct request *request);
/* Adds a freed block, whose `key` is cleared. False if the list is full or not in use. */
bool quick_list_add(struct lane *lane, struct range *range);
