/* One stream's part of the arena. A stream that frees and allocates the same few sizes gets its
 * blocks back from the lane's quick list, and then shares nothing with any other stream. */
#pragma once

#include "pool/arena/points.h"

enum { QUICK_PLACES = 8 };

/* Blocks on a quick list neither join their neighbours nor count as pending, so they are few. */
#define QUICK_BLOCK_MAX (16 * MIB)
#define QUICK_BYTES_MAX (32 * MIB)

struct lane {
  /* Read by every thread that launches. They change only when the lane is opened or closed. */
  _Atomic uint64_t id; /* the stream's, or 0 while closed */
  void *_Atomic stream;
  _Atomic bool blocking;
  bool eager;
  struct arena *arena;

  _Alignas(CACHE_LINE) atomic_bool lock; /* for the quick list; inside the arena's lock */
  unsigned quick_count;
  uint64_t sizes[QUICK_PLACES]; /* as requested, oldest first */
  struct range *quick[QUICK_PLACES];
  gauge quick_bytes;
  gauge allocations, frees;   /* by way of the quick list */
  const void *_Atomic thread; /* that last took a block from the arena on this lane */

  /* The rest is under the arena's lock. */
  struct backlog backlog;
  struct points follows; /* fences of other lanes that the stream is ordered behind */
  uint64_t stalled_from; /* from this seqno on, fences may depend on the host; or 0 */
  const void *creator;   /* the thread that opened it */
  struct lane *next;
};

static inline struct lane *lane_of(struct backlog *backlog) {
  return OWNER(backlog, struct lane, backlog);
}

/* The quick list: quick_list.c */

/* The newest block of exactly this request, now live again; or 0. */
uint64_t quick_list_take(const struct request *request);

/* Adds a block whose key was cleared. If that takes the place of older ones, returns false and does
 * nothing, unless there is an array for them: it then gets those, ended by null. */
bool quick_list_add(struct lane *lane, struct range *range,
                    struct range *evicted[QUICK_PLACES + 1]);

/* Takes all blocks off the list, into an array that is ended by null. */
void quick_list_clear(struct lane *lane, struct range *evicted[QUICK_PLACES + 1]);
