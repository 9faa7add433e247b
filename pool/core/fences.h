/* The fences of one queue, with sequence numbers (seqnos) that retire in order.
 *
 * A free only notes the *open* seqno, the one that has no event yet. Sealing records one event for
 * all the frees with that seqno. A late seal is safe, since it only covers more work, but whoever
 * queues work that may never end must seal first.
 *
 * Thread-safe. fences_seal, fences_record and fences_await can block in the driver behind other
 * calls on the stream, so call them with no lock held. Of the other functions, only fences_detach
 * waits for those three. */
#pragma once

#include "pool/backend.h"
#include "pool/base/lock.h"
#include "pool/units.h"

#include <stddef.h>

struct fence {
  void *event; /* kept for reuse after the fence has retired */
  uint64_t seqno;
  uint64_t forwarded; /* bytes of the forwarded frees that the fence covers */
};

struct fences {
  _Atomic uint64_t open; /* the open seqno, or 0 */
  gauge sealed, retired; /* every seqno up to this one is sealed, or has retired */
  gauge forwarded;       /* bytes of forwarded frees, under all seqnos that have not retired */
  gauge *forwarded_sum;  /* the sum of `forwarded` over several queues, or null */
  pthread_mutex_t record_lock;  /* held through a seal; the outermost of the three */
  pthread_rwlock_t events_lock; /* read-locked while a stream is being ordered behind an event */
  pthread_mutex_t lock;         /* guards the other fields */
  const struct backend *backend;
  struct queue queue;
  uint64_t last;           /* the newest seqno */
  uint64_t open_forwarded; /* the part of `forwarded` that no event covers yet */
  struct fence *ring;
  size_t oldest, end, capacity; /* fence i is at i % capacity */
  /* Null if only the stream's own thread can seal. Otherwise `flag` is set in `*flags` from the
   * opening of a seqno until its event is queued. */
  _Atomic uint64_t *flags;
  uint64_t flag;
};

void fences_init(struct fences *fences, const struct backend *backend);

/* Binds the fences to a queue, and makes one event in advance. Seqnos go on from where they were,
 * so those of an earlier queue stay retired. */
int fences_attach(struct fences *fences, struct queue queue, _Atomic uint64_t *flags,
                  uint64_t flag);
/* Retires every seqno and drops the events. The queue must have no work left. */
void fences_detach(struct fences *fences);

/* Returns the open seqno, opening one if need be. Counts `forwarded` bytes, which the driver is to
 * free in the queue's order, under that seqno. */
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

/* Sealing and waiting */

/* What the thread that calls fences_seal is doing. */
enum sealer {
  SEALER_OWNER,    /* it is in a call of the program's on this very stream */
  SEALER_NAMESAKE, /* in a call on a stream with the same handle; seals only if `flags` is set */
  SEALER_OTHER,    /* anything else; needs `flags`, and no other thread in a call on the stream */
};

/* Seals the open seqno, if there is one. STATUS_BUSY if this sealer may not. After any failure the
 * seqno is still open. */
int fences_seal(struct fences *fences, enum sealer sealer);
/* No work was queued since the open seqno's frees, so this retires it with no event if the stream
 * is idle. Does nothing without `flags`, while forwarded frees are pending, or while another thread
 * seals or is in a call on the stream. */
void fences_retire_if_idle(struct fences *fences);
/* As fences_open followed at once by the owner's seal. After a failure `forwarded` is not counted,
 * and `*seqno` must not be used. */
int fences_record(struct fences *fences, uint64_t forwarded, uint64_t *seqno);

/* Orders the waiter's later work behind a sealed seqno. */
int fences_await(struct fences *fences, uint64_t seqno, struct queue waiter);
