#include "pool/fences.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16 };

static struct fence *fence_of(const struct fences *fences, uint64_t ticket) {
  return &fences->ring[ticket & (fences->capacity - 1)];
}

void fences_init(struct fences *fences, const struct backend *backend) {
  *fences = (struct fences){.backend = backend};
  lock_init(&fences->lock);
}

/* `bytes` is negated, modulo 2^64, to take them off. */
static void count_forwarded(struct fences *fences, uint64_t bytes) {
  gauge_add(&fences->forwarded, bytes);
  if (bytes && fences->forwarded_sum) atomic_fetch_add(fences->forwarded_sum, bytes);
}

static int query(const struct fences *fences, uint64_t ticket) {
  return fences->backend->event_query(fences->queue, fence_of(fences, ticket)->event);
}

static int retire(struct fences *fences, uint64_t last) {
  uint64_t forwarded = 0;
  for (uint64_t ticket = gauge_read(&fences->retired) + 1; ticket <= last; ticket++)
    forwarded += fence_of(fences, ticket)->forwarded;
  /* A context's fence stands for a wait, which also delivers what kernels have printed. */
  if (forwarded || !fences->queue.stream) {
    int status = fences->backend->event_settle(fences->queue, fence_of(fences, last)->event);
    if (status != STATUS_OK) return status;
  }
  count_forwarded(fences, -forwarded);
  atomic_store(&fences->retired, last);
  return STATUS_OK;
}

static int poll_locked(struct fences *fences) {
  uint64_t done = gauge_read(&fences->retired);
  if (done == fences->sealed) return STATUS_OK;
  int status = query(fences, fences->sealed);
  if (status == STATUS_OK) done = fences->sealed;
  for (uint64_t busy = fences->sealed; status == STATUS_BUSY && busy - done > 1;) {
    uint64_t middle = done + (busy - done) / 2;
    *(query(fences, middle) == STATUS_OK ? &done : &busy) = middle;
  }
  int settled = done > gauge_read(&fences->retired) ? retire(fences, done) : STATUS_OK;
  return settled == STATUS_OK ? status : settled;
}

static void widen(struct fences *fences) {
  size_t capacity = fences->capacity ? 2 * fences->capacity : FIRST_CAPACITY;
  struct fence *ring = calloc(capacity, sizeof *ring);
  if (!ring) return;
  for (size_t i = 1; i <= fences->capacity; i++) {
    uint64_t ticket = gauge_read(&fences->retired) + i;
    ring[ticket & (capacity - 1)] = *fence_of(fences, ticket);
  }
  free(fences->ring);
  fences->ring = ring;
  fences->capacity = capacity;
}

static uint64_t outstanding(const struct fences *fences) {
  return fences->sealed - gauge_read(&fences->retired);
}

/* Finds a place and an event for the next ticket. Polling only when the ring is full, and keeping
 * half of it free, spreads the cost of the queries over many seals. */
static int prepare(struct fences *fences) {
  if (outstanding(fences) == fences->capacity) {
    (void)poll_locked(fences);
    if (outstanding(fences) >= fences->capacity / 2) widen(fences);
    if (outstanding(fences) == fences->capacity) return STATUS_FULL;
  }
  struct fence *next = fence_of(fences, fences->sealed + 1);
  int status = next->event ? STATUS_OK : fences->backend->event_create(fences->queue, &next->event);
  if (status == STATUS_OK) return status;

  (void)poll_locked(fences);
  for (size_t i = 2; !next->event && i <= fences->capacity - outstanding(fences); i++) {
    struct fence *unused = fence_of(fences, fences->sealed + i);
    next->event = unused->event;
    unused->event = NULL;
  }
  return next->event ? STATUS_OK : status;
}

int fences_attach(struct fences *fences, struct queue queue) {
  lock(&fences->lock);
  fences->queue = queue;
  int status = prepare(fences);
  unlock(&fences->lock);
  return status;
}

static void lower_flag(struct fences *fences) {
  if (fences->flags) atomic_fetch_and(fences->flags, ~fences->flag);
}

void fences_detach(struct fences *fences) {
  lock(&fences->lock);
  if (atomic_exchange(&fences->open, 0)) fences->sealed++;
  lower_flag(fences);
  atomic_store(&fences->retired, fences->sealed);
  count_forwarded(fences, -gauge_read(&fences->forwarded));
  fences->open_forwarded = 0;
  for (size_t i = 0; i < fences->capacity; i++)
    if (fences->ring[i].event) fences->backend->event_destroy(fences->queue, fences->ring[i].event);
  free(fences->ring);
  fences->ring = NULL;
  fences->capacity = 0;
  unlock(&fences->lock);
}

uint64_t fences_open(struct fences *fences, uint64_t forwarded) {
  lock(&fences->lock);
  uint64_t ticket = fences->sealed + 1;
  if (!atomic_load(&fences->open)) {
    if (fences->flags) atomic_fetch_or(fences->flags, fences->flag);
    atomic_store(&fences->open, ticket);
  }
  fences->open_forwarded += forwarded;
  count_forwarded(fences, forwarded);
  unlock(&fences->lock);
  return ticket;
}

static int record_locked(struct fences *fences, uint64_t forwarded) {
  int status = prepare(fences);
  if (status != STATUS_OK) return status;
  /* Close first: a free that still sees this ticket open is then sure to precede its event. */
  uint64_t was_open = atomic_exchange(&fences->open, 0);
  struct fence *fence = fence_of(fences, fences->sealed + 1);
  status = fences->backend->event_record(fences->queue, fence->event);
  if (status != STATUS_OK) {
    atomic_store(&fences->open, was_open);
    return status;
  }
  fence->forwarded = fences->open_forwarded + forwarded;
  count_forwarded(fences, forwarded);
  fences->open_forwarded = 0;
  fences->sealed++;
  if (was_open) lower_flag(fences);
  return STATUS_OK;
}

int fences_seal(struct fences *fences) {
  lock(&fences->lock);
  int status = atomic_load(&fences->open) ? record_locked(fences, 0) : STATUS_OK;
  unlock(&fences->lock);
  return status;
}

int fences_record(struct fences *fences, uint64_t forwarded, uint64_t *ticket) {
  lock(&fences->lock);
  int status = record_locked(fences, forwarded);
  *ticket = fences->sealed;
  unlock(&fences->lock);
  return status;
}

int fences_poll(struct fences *fences) {
  lock(&fences->lock);
  int status = poll_locked(fences);
  if (status == STATUS_OK && atomic_load(&fences->open)) status = STATUS_BUSY;
  unlock(&fences->lock);
  return status;
}

int fences_await(struct fences *fences, uint64_t ticket, struct queue waiter) {
  lock(&fences->lock);
  int status = ticket > fences->sealed ? record_locked(fences, 0) : STATUS_OK;
  if (status == STATUS_OK && !fences_have_retired(fences, ticket))
    status = fences->backend->event_await(waiter, fences->queue, fence_of(fences, ticket)->event);
  unlock(&fences->lock);
  return status;
}

uint64_t fences_next(struct fences *fences) {
  lock(&fences->lock);
  uint64_t ticket = fences->sealed + 1;
  unlock(&fences->lock);
  return ticket;
}

void *fences_newest_event(struct fences *fences) {
  lock(&fences->lock);
  void *event = outstanding(fences) ? fence_of(fences, fences->sealed)->event : NULL;
  unlock(&fences->lock);
  return event;
}
