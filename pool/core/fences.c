#include "pool/core/fences.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16 };

static struct fence *fence_at(const struct fences *fences, size_t place) {
  return &fences->ring[place & (fences->capacity - 1)];
}

static size_t outstanding(const struct fences *fences) { return fences->end - fences->oldest; }

void fences_init(struct fences *fences, const struct backend *backend) {
  *fences = (struct fences){.backend = backend, .events_lock = PTHREAD_RWLOCK_INITIALIZER};
  lock_init(&fences->record_lock);
  lock_init(&fences->lock);
}

/* To subtract, pass `bytes` negated modulo 2^64. */
static void count_forwarded(struct fences *fences, uint64_t bytes) {
  gauge_add(&fences->forwarded, bytes);
  if (bytes && fences->forwarded_sum) atomic_fetch_add(fences->forwarded_sum, bytes);
}

static int query(const struct fences *fences, size_t place) {
  return fences->backend->event_query(fences->queue, fence_at(fences, place)->event);
}

/* Retires the fences before `end`, unless a waiter still needs one of the events. */
static int retire(struct fences *fences, size_t end) {
  if (pthread_rwlock_trywrlock(&fences->events_lock)) return STATUS_BUSY;
  pthread_rwlock_unlock(&fences->events_lock);
  const struct fence *last = fence_at(fences, end - 1);
  uint64_t forwarded = 0;
  for (size_t place = fences->oldest; place < end; place++)
    forwarded += fence_at(fences, place)->forwarded;
  /* A context's fence stands for a wait, which also delivers what kernels have printed. */
  if (forwarded || !fences->queue.stream) {
    int status = fences->backend->event_settle(fences->queue, last->event);
    if (status != STATUS_OK) return status;
  }
  count_forwarded(fences, -forwarded);
  fences->oldest = end;
  atomic_store(&fences->retired, last->seqno);
  return STATUS_OK;
}

static int poll_locked(struct fences *fences) {
  if (!outstanding(fences)) return STATUS_OK;
  int status = query(fences, fences->end - 1);
  size_t done = status == STATUS_OK ? fences->end : fences->oldest;
  for (size_t busy = fences->end; status == STATUS_BUSY && busy - done > 1;) {
    size_t middle = done + (busy - done) / 2;
    *(query(fences, middle - 1) == STATUS_OK ? &done : &busy) = middle;
  }
  int settled = done > fences->oldest ? retire(fences, done) : STATUS_OK;
  return settled == STATUS_OK ? status : settled;
}

static void widen(struct fences *fences) {
  size_t capacity = fences->capacity ? 2 * fences->capacity : FIRST_CAPACITY;
  struct fence *ring = calloc(capacity, sizeof *ring);
  if (!ring) return;
  for (size_t place = fences->oldest; place < fences->oldest + fences->capacity; place++)
    ring[place & (capacity - 1)] = *fence_at(fences, place);
  free(fences->ring);
  fences->ring = ring;
  fences->capacity = capacity;
}

/* Finds a place and an event for the next fence. Polling only when the ring is full, and keeping
 * half of it free, spreads the cost of the queries over many seals. */
static int prepare(struct fences *fences) {
  if (outstanding(fences) == fences->capacity) {
    (void)poll_locked(fences);
    if (outstanding(fences) >= fences->capacity / 2) widen(fences);
    if (outstanding(fences) == fences->capacity) return STATUS_FULL;
  }
  struct fence *next = fence_at(fences, fences->end);
  int status = next->event ? STATUS_OK : fences->backend->event_create(fences->queue, &next->event);
  if (status == STATUS_OK) return status;

  (void)poll_locked(fences);
  for (size_t i = 1; !next->event && i < fences->capacity - outstanding(fences); i++) {
    struct fence *unused = fence_at(fences, fences->end + i);
    next->event = unused->event;
    unused->event = NULL;
  }
  return next->event ? STATUS_OK : status;
}

int fences_attach(struct fences *fences, struct queue queue, _Atomic uint64_t *flags,
                  uint64_t flag) {
  lock(&fences->lock);
  fences->queue = queue;
  fences->flags = flags;
  fences->flag = flag;
  int status = prepare(fences);
  unlock(&fences->lock);
  return status;
}

static void lower_flag(struct fences *fences) {
  if (fences->flags) atomic_fetch_and(fences->flags, ~fences->flag);
}

void fences_detach(struct fences *fences) {
  lock(&fences->record_lock);
  pthread_rwlock_wrlock(&fences->events_lock);
  lock(&fences->lock);
  if (atomic_exchange(&fences->open, 0)) lower_flag(fences);
  gauge_set(&fences->sealed, fences->last);
  atomic_store(&fences->retired, fences->last);
  count_forwarded(fences, -gauge_read(&fences->forwarded));
  fences->open_forwarded = 0;
  for (size_t i = 0; i < fences->capacity; i++)
    if (fences->ring[i].event) fences->backend->event_destroy(fences->queue, fences->ring[i].event);
  free(fences->ring);
  fences->ring = NULL;
  fences->oldest = fences->end = fences->capacity = 0;
  unlock(&fences->lock);
  pthread_rwlock_unlock(&fences->events_lock);
  unlock(&fences->record_lock);
}

uint64_t fences_open(struct fences *fences, uint64_t forwarded) {
  lock(&fences->lock);
  if (!atomic_load(&fences->open)) {
    if (fences->flags) atomic_fetch_or(fences->flags, fences->flag);
    atomic_store_explicit(&fences->open, ++fences->last, memory_order_release);
  }
  uint64_t seqno = fences->last;
  fences->open_forwarded += forwarded;
  count_forwarded(fences, forwarded);
  unlock(&fences->lock);
  return seqno;
}

/* Called with `record_lock` and `lock`, and drops `lock` while it records the event. */
static int record(struct fences *fences, uint64_t forwarded) {
  int status = prepare(fences);
  if (status != STATUS_OK) return status;
  /* Close first: a free that still sees this seqno open is then sure to precede its event. */
  uint64_t was_open = atomic_exchange(&fences->open, 0);
  struct fence *fence = fence_at(fences, fences->end);
  uint64_t covered = fences->open_forwarded;
  *fence = (struct fence){fence->event, was_open ? was_open : ++fences->last, covered + forwarded};
  struct queue queue = fences->queue;
  unlock(&fences->lock);
  status = fences->backend->event_record(queue, fence->event);
  lock(&fences->lock);
  if (status != STATUS_OK) {
    if (was_open) atomic_store(&fences->open, fences->last);
    return status;
  }
  fences->open_forwarded -= covered;
  count_forwarded(fences, forwarded);
  fences->end++;
  gauge_set(&fences->sealed, fence->seqno);
  if (was_open && !atomic_load(&fences->open)) lower_flag(fences);
  return STATUS_OK;
}

/* A thread that enters a call on the stream after the is_in_call test still sees the flag set, and
 * so waits for `record_lock`. Its call therefore cannot overtake this record and block it. */
int fences_seal(struct fences *fences, enum sealer sealer) {
  lock(&fences->record_lock);
  lock(&fences->lock);
  int status = STATUS_OK;
  if (atomic_load(&fences->open)) {
    bool barred = (sealer != SEALER_OWNER && !fences->flags) ||
                  (sealer == SEALER_OTHER && fences->backend->is_in_call(fences->queue.stream));
    status = barred ? STATUS_BUSY : record(fences, 0);
  }
  unlock(&fences->lock);
  unlock(&fences->record_lock);
  return status;
}

void fences_retire_if_idle(struct fences *fences) {
  if (pthread_mutex_trylock(&fences->record_lock)) return;
  lock(&fences->lock);
  struct queue queue = fences->queue;
  bool may_ask = atomic_load(&fences->open) && fences->flags && !gauge_read(&fences->forwarded) &&
                 !fences->backend->is_in_call(queue.stream);
  uint64_t seqno = may_ask ? atomic_exchange(&fences->open, 0) : 0;
  unlock(&fences->lock);
  bool is_idle = seqno && fences->backend->is_idle(queue);
  lock(&fences->lock);
  if (is_idle && poll_locked(fences) == STATUS_OK) {
    gauge_set(&fences->sealed, seqno);
    atomic_store(&fences->retired, seqno);
    if (!atomic_load(&fences->open)) lower_flag(fences);
  } else if (seqno) {
    atomic_store(&fences->open, fences->last);
  }
  unlock(&fences->lock);
  unlock(&fences->record_lock);
}

int fences_record(struct fences *fences, uint64_t forwarded, uint64_t *seqno) {
  lock(&fences->record_lock);
  lock(&fences->lock);
  int status = record(fences, forwarded);
  *seqno = gauge_read(&fences->sealed);
  unlock(&fences->lock);
  unlock(&fences->record_lock);
  return status;
}

int fences_poll(struct fences *fences) {
  lock(&fences->lock);
  int status = poll_locked(fences);
  if (status == STATUS_OK && atomic_load(&fences->open)) status = STATUS_BUSY;
  unlock(&fences->lock);
  return status;
}

int fences_await(struct fences *fences, uint64_t seqno, struct queue waiter) {
  pthread_rwlock_rdlock(&fences->events_lock);
  lock(&fences->lock);
  size_t place = fences->oldest;
  while (place < fences->end && fence_at(fences, place)->seqno < seqno) place++;
  void *event = fences_have_retired(fences, seqno) ? NULL : fence_at(fences, place)->event;
  struct queue queue = fences->queue;
  unlock(&fences->lock);
  int status = event ? fences->backend->event_await(waiter, queue, event) : STATUS_OK;
  pthread_rwlock_unlock(&fences->events_lock);
  return status;
}

uint64_t fences_next(struct fences *fences) {
  lock(&fences->lock);
  uint64_t seqno = fences->last + !atomic_load(&fences->open);
  unlock(&fences->lock);
  return seqno;
}

void *fences_newest_event(struct fences *fences) {
  lock(&fences->lock);
  void *event = outstanding(fences) ? fence_at(fences, fences->end - 1)->event : NULL;
  unlock(&fences->lock);
  return event;
}
