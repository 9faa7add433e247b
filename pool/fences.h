/* The fences of one queue, numbered by tickets that retire in order.
 *
 * A free takes the open ticket, which costs nothing. Sealing records one event for every free that
 * holds that ticket. A late seal is safe, since it only covers more work, but whoever queues work
 * that may never end must seal first. Thread-safe; the lock is the innermost one. */
#pragma once

#include "pool/backend.h"
#include "pool/base/lock.h"
#include "pool/units.h"

#include <stddef.h>

struct fence {
  void *event;        /* kept for reuse after the fence has retired */
  uint64_t forwarded; /* bytes of the driver's own frees that it covers */
};

struct fences {
  _Atomic uint64_t open; /* the open ticket, or 0 */
  gauge retired;         /* every ticket up to this one has retired */
  gauge forwarded;       /* over all fences that have not retired */
  gauge *forwarded_sum;  /* if not null, it follows `forwarded` too, and other queues' */
  pthread_mutex_t lock;
  const struct backend *backend;
  struct queue queue;
  uint64_t sealed;
  uint64_t open_forwarded;
  struct fence *ring; /* ticket t is at t % capacity */
  size_t capacity;
  /* If not null, `flag` is set in `*flags` from the opening of a ticket until its event is queued.
   */
  _Atomic uint64_t *flags;
  uint64_t flag;
};

void fences_init(struct fences *fences, const struct backend *backend);

/* Starts on a queue, with one event ready. Tickets go on counting, so older ones stay retired. */
int fences_attach(struct fences *fences, struct queue queue);
/* Retires every ticket and drops the events. The queue must have no work left. */
void fences_detach(struct fences *fences);

/* Opens a ticket if need be, and adds a free that was forwarded to the driver to it. */
uint64_t fences_open(struct fences *fences, uint64_t forwarded);

/* A ticket that covers all work queued so far. */
static inline uint64_t fences_ticket(struct fences *fences) {
  uint64_t ticket = atomic_load(&fences->open);
  return ticket ? ticket : fences_open(fences, 0);
}

/* The ticket that the next seal will cover. */
uint64_t fences_next(struct fences *fences);

static inline bool fences_have_retired(const struct fences *fences, uint64_t ticket) {
  return ticket <= atomic_load(&fences->retired);
}

/* Seals the open ticket, if there is one. After a failure it is still open. */
int fences_seal(struct fences *fences);
/* Opens a ticket and seals it at once. After a failure there is no such ticket. */
int fences_record(struct fences *fences, uint64_t forwarded, uint64_t *ticket);

/* Finds out what has retired. STATUS_OK if that is everything, STATUS_BUSY or an error if not. */
int fences_poll(struct fences *fences);

/* Orders the waiter's later work behind the ticket. */
int fences_await(struct fences *fences, uint64_t ticket, struct queue waiter);

/* The event that covers every sealed ticket, or null if all have retired. It lives until the
 * detach, and is recorded again only after it has retired. */
void *fences_newest_event(struct fences *fences);
