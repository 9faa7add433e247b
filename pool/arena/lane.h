/* One stream's own corner of the arena. A stream that frees and allocates the same few sizes gets
 * its blocks back from the lane's shelf, and then shares nothing with any other stream. */
#pragma once

#include "pool/arena/ranges.h"
#include "pool/base/hash_table.h"

enum { SHELF_PLACES = 8, ISSUED_PLACES = 64 };

/* Shelved blocks neither join their neighbours nor count as pending, so they are kept few. */
#define SHELF_BLOCK_MAX (16 * MIB)
#define SHELF_BYTES_MAX (32 * MIB)

struct lane_traits {
  bool eager;    /* only its own thread can record on the stream, so each free seals at once */
  bool blocking; /* work on other streams can hold this one up */
};

struct lane {
  /* Read by every thread that launches. They change only when the lane is opened or closed. */
  _Atomic uint64_t id; /* the stream's, or 0 while closed */
  void *_Atomic stream;
  _Atomic bool blocking;
  bool eager;

  _Alignas(CACHE_LINE) pthread_mutex_t lock; /* for the shelf; inside the arena's lock */
  unsigned shelved;
  uint64_t sizes[SHELF_PLACES]; /* as requested, oldest first */
  struct range *shelf[SHELF_PLACES];
  gauge shelf_bytes;
  gauge allocations, frees;   /* by way of the shelf */
  const void *_Atomic thread; /* that last took a block from the arena on this lane */
  /* A guess at the record of each block that was allocated here, by the hash of its address. */
  struct range *_Atomic issued[ISSUED_PLACES];

  /* The rest is under the arena's lock. */
  struct backlog backlog;
  uint64_t stalled_from; /* from this ticket on, fences may depend on the host; or 0 */
  uint64_t wanted;       /* while borrowing: the ticket to wait for, or 0 */
  const void *creator;   /* the thread that opened it */
  struct lane *next;
};

static inline struct lane *lane_of(struct backlog *backlog) {
  return OWNER(backlog, struct lane, backlog);
}

static inline struct range *_Atomic *lane_issued(struct lane *lane, uint64_t address) {
  return &lane->issued[index_hash(address) % ISSUED_PLACES];
}

/* The shelf: shelf.c */

/* The newest shelved block of exactly this request, now live again; or 0. */
uint64_t lane_reissue(struct lane *lane, const struct tenant *tenant, uint64_t bytes, uint8_t tag);

/* Shelves a block whose key was cleared. If that takes the place of older ones, returns false and
 * does nothing, unless there is an array for them: it then gets those, ended by null. */
bool lane_shelve(struct lane *lane, struct range *range, struct range *evicted[SHELF_PLACES + 1]);

/* Takes all blocks off the shelf, into an array that is ended by null. */
void lane_unshelve(struct lane *lane, struct range *evicted[SHELF_PLACES + 1]);
