/* One stream's part of the arena. A stream that frees and allocates the same few sizes gets its
 * blocks back from the lane's quick list, and then shares nothing with any other stream. */
#pragma once

#include "pool/arena/points.h"

enum { QUICK_PLACES = 8, QUICK_BINNED_MAX = 512 };

/* Blocks on a quick list neither join their neighbours nor count as pending, so they are few. */
#define QUICK_BLOCK_MAX (16 * MIB)
#define QUICK_BYTES_MAX (32 * MIB)

/* The longer quick list of a lane whose thread contends for the arena's lock. It also serves
 * requests that are a little shorter than its blocks. */
struct quick_bins {
  struct bins bins;
  struct link ages; /* oldest first */
  unsigned count;
  uint64_t bytes;
  struct account *account; /* of all its blocks */
  uint64_t resized;        /* what requests have changed in the account's sum, modulo 2^64 */
  bool may_waste;          /* the arena's blocks are not yet too much longer than requested */
};

struct lane {
  /* Read by every thread that launches. They change only when the lane is opened or closed. */
  _Atomic uint64_t id; /* the stream's, or 0 while closed */
  void *_Atomic stream;
  _Atomic bool blocking;
  bool eager;
  struct arena *arena;

  _Alignas(CACHE_LINE) atomic_bool lock; /* for the quick list; inside the arena's lock */
  atomic_bool is_quick;                  /* among the arena's `quick_lanes`; under both locks */
  unsigned quick_count;
  struct quick_bins *quick_bins; /* or null; under both locks */
  uint64_t sizes[QUICK_PLACES];  /* as requested, oldest first */
  struct range *quick[QUICK_PLACES];
  gauge quick_bytes;
  gauge allocations, frees;   /* by way of the quick list */
  const void *_Atomic thread; /* that last took a block from the arena on this lane */

  /* Fences that the program's events have ordered the stream behind; under `events_lock`. */
  struct points hints;

  /* The rest is under the arena's lock. */
  struct backlog backlog;
  struct points follows; /* fences that we have ordered the stream behind ourselves */
  uint64_t stalled_from; /* from this seqno on, fences may depend on the host; or 0 */
  uint64_t moved_at;     /* ns: when a fence was last seen to retire, or the first one to wait */
  uint64_t offers_until; /* during a search, the last seqno whose memory it offers; or else 0 */
  unsigned requests;     /* that the quick list could not serve, up to a few */
  unsigned contentions;
  unsigned in_vain;       /* insertions since the quick list last served a request */
  uint64_t served_before; /* `allocations` at the last one */
  const void *creator;    /* the thread that opened it */
  struct link member;     /* among the arena's `lanes` or `unused_lanes` */
  struct link quick_member, donor;
};

static inline struct lane *lane_of(struct backlog *backlog) {
  return OWNER(backlog, struct lane, backlog);
}

/* The quick list, without the arena's lock: quick_list.c */

/* A block for this request, now live again; or 0. */
uint64_t quick_list_take(const struct request *request);
/* Adds a block whose key was cleared, if there is a place for it. */
bool quick_list_add(struct lane *lane, struct range *range);
