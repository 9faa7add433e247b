/* Tracks: for each stream, the fences behind the calls that the pager has been told of. A page or
 * region remembers its last use as a fence on each track. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/core/budget.h"
#include "pool/core/fences.h"
#include "pool/paging.h"

/* Records are reused and never freed. All but the fences and `next` is under the pages' lock. */
struct track {
  struct fences fences;
  _Atomic uint64_t is_open; /* set while `fences` has an open seqno; unused if eager */
  unsigned callers;         /* threads between pager_begin_work and pager_end_work on it */
  struct track *next;
  uint64_t id; /* 0 once the stream has ended */
  void *context;
  bool is_taken, is_eager;
  unsigned unsealed;    /* calls since the last seal */
  uint64_t seqno, work; /* its last call's seqno, and `tracks.work` at that call */
  gauge moved_at;       /* ns: when a fence was last seen to retire, or 0 if none is to come */
  uint64_t timed_key;   /* the key of the cost that its next `timed_calls` are timed for */
  unsigned timed_calls;
};

struct tracks {
  struct budget *budget;
  pthread_mutex_t *lock;
  struct track *_Atomic all; /* grows at its front, so it can be walked without the lock */
  struct hash_table by_id;
  uint64_t work; /* calls so far, on all tracks */
};

/* The last fence on each track behind which something is in use. All zero is none. */
struct uses {
  struct use {
    const struct track *track;
    uint64_t seqno;
  } first, *more;
  size_t count, capacity; /* of `more` */
  bool is_unknown;        /* the host had no memory to record a use, so these never retire */
};

void tracks_destroy(struct tracks *tracks);

/* Finds the stream's track, or makes one. Needs the lock, and drops it to make one. */
int tracks_find(struct tracks *tracks, const struct work_stream *stream, struct track **track);

/* These take the lock themselves, or need none. */

/* After the driver has queued a call: returns the seqno behind it, and seals an eager track. */
uint64_t track_note_call(struct track *track);
/* Seals `own`, the track of the caller's stream or null, and each other track whose stream no
 * thread is in a call on. */
void tracks_seal(struct tracks *tracks, struct track *own);
void tracks_seal_stream(struct tracks *tracks, uint64_t id, bool ends);
/* Finds out what has retired, and gives the first error. */
int tracks_poll(struct tracks *tracks);
/* A number that grows whenever a fence retires. */
uint64_t tracks_progress(const struct tracks *tracks);
bool tracks_are_idle(const struct tracks *tracks);
/* Waits for the work that has been queued so far. STATUS_BUSY at the deadline. */
int tracks_await(struct tracks *tracks, uint64_t deadline);
void tracks_close_context(struct tracks *tracks, const void *context);

/* Whether the track has pending work, and none of its fences has retired since the time `since`. */
static inline bool track_is_stalled(const struct track *track, uint64_t since) {
  uint64_t moved_at = gauge_read(&track->moved_at);
  return moved_at && moved_at < since;
}

/* The rest needs the lock. */

void uses_add(struct uses *uses, const struct track *track, uint64_t seqno);
/* Adds the last call of each track that has had one since `tracks->work` was `work`. */
void uses_add_since(struct uses *uses, const struct tracks *tracks, uint64_t work);
bool uses_have_retired(const struct uses *uses);
bool uses_are_stalled(const struct uses *uses, uint64_t since);
void uses_destroy(struct uses *uses);
