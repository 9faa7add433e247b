/* The fences of one queue, with sequence numbers (seqnos) that retire in order.
 *
 * A free takes the open seqno, which costs nothing. Sealing records one event for every free that
 * holds it. A late seal is safe, since it only covers more work, but whoever queues work that may
 * never end must seal first.
 *
 * Thread-safe. The driver can make a record or a wait on a stream block, so call those that make
 * one with no lock held. The others never wait for such a call. */
#pragma once

#include "pool/backend.h"
#include "pool/base/lock.h"
#include "pool/units.h"

#include <stddef.h>

struct fence {
  void *event; /* kept for reuse after the fence has retired */
  uint64_t seqno;
  uint64_t forwarded; /* bytes of the driver's own frees that it covers */
};

struct fences {
  _Atomic uint64_t open;        /* the open seqno, or 0 */
  gauge sealed, retired;        /* each holds for every seqno up to this one */
  gauge forwarded;              /* over all fences that have not retired */
  gauge *forwarded_sum;         /* if not null, it follows `forwarded` too, and other queues' */
  pthread_mutex_t record_lock;  /* held through a seal; the outermost of the three */
  pthread_rwlock_t events_lock; /* read-locked while a stream is being ordered behind an event */
  pthread_mutex_t lock;         /* for the rest */
  const struct backend *backend;
  struct queue queue;
  uint64_t last; /* the newest seqno */
  uint64_t open_forwarded;
  struct fence *ring;
  size_t oldest, end, capacity; /* fence i is at i % capacity */
  /* Null if only the stream's own thread can seal. Otherwise `flag` is set in `*flags` from the
   * opening of a seqno until its event is queued. */
  _Atomic uint64_t *flags;
  uint64_t flag;
};

void fences_init(struct fences *fences, const struct backend *backend);

/* Starts on a queue, with one event ready. Seqnos go on counting, so older ones stay retired. */
int fences_attach(struct fences *fences, struct queue queue, _Atomic uint64_t *flags,
                  uint64_t flag);
/* Retires every seqno and drops the events. The queue must have no work left. */
void fences_detach(struct fences *fences);

/* Opens a seqno if need be, and adds a free that was forwarded to the driver to it. */
uint64_t fences_open(struct fences *fences, uint64_t forwarded);

/* A seqno that covers all work queued so far. */
static inline uint64_t fences_seqno(struct fences *fences) {
  uint64_t seqno = atomic_load(&fences->open);
  return seqno ? seqno : fences_open(fences, 0);
}

/* The lowest seqno that a later free can get. */
uint64_t fences_next(struct fences *fences);

static inline bool fences_have_retired(const struct fences *fences, uint64_t seqno) {
  return seqno <= atomic_load(&fences->retired);
}

/* Finds out what has retired. STATUS_OK if that is everything, STATUS_BUSY or an error if not. */
int fences_poll(struct fences *fences);

/* The event that covers every sealed seqno, or null if all have retired. It lives until the
 * detach, and is recorded again only after it has retired. */
void *fences_newest_event(struct fences *fences);

/* The rest can block. */

enum sealer {
  SEALER_OWNER,    /* the thread is in a call of the program's on this very stream */
  SEALER_NAMESAKE, /* or on one with its token, which only counts if any thread can seal */
  SEALER_OTHER,    /* it leaves the seqno open rather than wait behind another thread's call */
};

/* Seals the open seqno, if there is one. After a failure it is still open. */
int fences_seal(struct fences *fences, enum sealer sealer);
/* No work was queued since the open seqno's frees, so if the stream is idle it retires at once,
 * with no event. */
void fences_retire_if_idle(struct fences *fences);
/* Opens a seqno and seals it at once. After a failure there is no such seqno. */
int fences_record(struct fences *fences, uint64_t forwarded, uint64_t *seqno);

/* Orders the waiter's later work behind a sealed seqno. */
int fences_await(struct fences *fences, uint64_t seqno, struct queue waiter);
