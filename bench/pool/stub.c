#include "bench/pool/stub.h"

#include <stdlib.h>
#include <time.h>

_Thread_local struct stub_counts stub_counts;
_Thread_local uint64_t stub_lag;
static _Thread_local uint64_t recorded;

/* NOLINTBEGIN(misc-unused-parameters) */
static int done(void) {
  stub_counts.calls++;
  return STATUS_OK;
}

static int block_create(void *context, uint64_t bytes, uint64_t *address) {
  static _Atomic uint64_t next = UINT64_C(1) << 50;
  static _Thread_local uint64_t gap; /* as in the driver, small blocks share pages */
  if (bytes <= round_up(gap, SLOT_BYTES) - gap)
    *address = gap;
  else
    *address = atomic_fetch_add(&next, round_up(bytes, SLOT_BYTES));
  if (bytes <= SLOT_BYTES) gap = *address + bytes;
  stub_counts.blocks++;
  return done();
}

static int block_free(struct queue queue, uint64_t address) { return done(); }
static int on_one(void *owner, uint64_t which) { return done(); }
static bool blocks_settle(void *context) { return done() == STATUS_OK; }
static int context_wait(void *context) { return done(); }

static int reserve(void *device, uint64_t bytes, uint64_t *base) {
  *base = UINT64_C(1) << 44;
  return done();
}

static int page_create(void *device, uint64_t bytes, bool on_host, uint32_t traits,
                       uint64_t *page) {
  *page = ++stub_counts.pages;
  return done();
}

static int map(void *device, uint64_t address, uint64_t bytes, uint64_t page) { return done(); }
static int on_range(void *device, uint64_t address, uint64_t bytes) { return done(); }

static int event_create(struct queue queue, void **event) {
  *event = calloc(1, sizeof(gauge));
  return *event ? done() : STATUS_FULL;
}

static void event_destroy(struct queue queue, void *event) { free(event); }

static int event_record(struct queue queue, void *event) {
  gauge_set(event, ++recorded);
  return done();
}

static int event_query(struct queue queue, void *event) {
  (void)done();
  return recorded - gauge_read(event) >= stub_lag ? STATUS_OK : STATUS_BUSY;
}

static int event_settle(struct queue queue, void *event) { return done(); }
static int event_await(struct queue waiter, struct queue queue, void *event) { return done(); }

static bool is_idle(struct queue queue) { return done() == STATUS_OK && !stub_lag; }
static bool is_in_call(void *stream) { return false; }

static bool room(void *device, uint64_t *bytes) {
  *bytes = STUB_CARD;
  return done() == STATUS_OK;
}

static uint64_t host_room(void *device) { return 0; }
static void trim(void *device) { (void)done(); }

static uint64_t now(void *device) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000 * MILLISECOND + (uint64_t)time.tv_nsec;
}

static void no_sleep(void *device, uint64_t ns) {}
/* NOLINTEND(misc-unused-parameters) */

const struct backend stub_backend = {
    .block_create = block_create,
    .block_free = block_free,
    .block_return = on_one,
    .blocks_settle = blocks_settle,
    .context_wait = context_wait,
    .reserve = reserve,
    .page_create = page_create,
    .page_release = on_one,
    .map = map,
    .grant = on_range,
    .unmap = on_range,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .event_settle = event_settle,
    .event_await = event_await,
    .is_idle = is_idle,
    .is_in_call = is_in_call,
    .room = room,
    .host_room = host_room,
    .trim = trim,
    .now = now,
    .sleep = no_sleep,
};
