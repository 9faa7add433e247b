#include "tests/unit/policy/timeline.h"

#include "pool/front/private.h"

#include <stdio.h>
#include <stdlib.h>

/* For a GiB. */
#define COPY_BESIDE_ANOTHER_NS (32 * MILLISECOND)
#define HOST_PAGE_NS (300 * MILLISECOND)
#define HOST_GRANT_NS (11 * MILLISECOND)
#define BUFFER_NS (70 * MILLISECOND)
/* For a call. A grant waits for the copies to the host. */
#define CREATE_NS (100 * MICROSECOND)
#define MAP_NS (3 * MICROSECOND)
#define GRANT_NS (40 * MICROSECOND)
#define GRANT_BESIDE_A_SAVE_NS MILLISECOND
#define UNMAP_NS (33 * MICROSECOND)
#define QUEUE_NS (4 * MICROSECOND)
#define QUERY_NS MICROSECOND
#define KERNEL_NS (5 * MICROSECOND)
#define WAKE_NS (30 * MICROSECOND)
#define TICK_NS (100 * MILLISECOND)
enum { STREAMS = 64, QUEUE_DEPTH = 1024 };

struct stream {
  uint64_t id, free_at;
};

struct timeline_totals timeline_totals;

static struct {
  struct pool *pool;
  uint64_t card, used;
  uint64_t program, mover, *clock, next_tick;
  bool has_mover, last_was_on_host;
  struct {
    const atomic_uint *word;
    unsigned value;
    uint64_t until;
  } rest;
  struct stream streams[STREAMS], channels[CHANNELS];
  uint64_t ends[QUEUE_DEPTH], launches; /* of the program's last kernels */
  struct inspection inspection;
  uint64_t addresses;
} world = {.clock = &world.program, .addresses = UINT64_C(1) << 48};

static uint64_t for_bytes(uint64_t ns_for_a_gib, uint64_t bytes) {
  return ns_for_a_gib * (bytes / KIB) / MIB;
}

static int spend(uint64_t ns) {
  *world.clock += ns;
  return STATUS_OK;
}

/* False if the mover has nothing to do before that time. */
static bool move_before(uint64_t time) {
  uint64_t start = world.rest.until;
  if (world.rest.word && *world.rest.word != world.rest.value)
    start = lesser(start, world.program + WAKE_NS);
  world.rest.until = start = greater(start, world.mover);
  if (!world.has_mover || start > time) return false;
  world.mover = start;
  world.clock = &world.mover;
  world.rest.word = NULL;
  pool_rest_mover(world.pool, pool_move(world.pool));
  world.clock = &world.program;
  return true;
}

void timeline_spend(uint64_t ns) {
  uint64_t end = world.program + ns;
  while (move_before(end)) continue;
  world.program = end;
  if (end < world.next_tick) return;
  world.next_tick = end + TICK_NS;
  pool_tick(world.pool);
  world.program = end;
}

static uint64_t device_free_at(void) {
  uint64_t time = 0;
  for (int i = 0; i < STREAMS; i++) time = greater(time, world.streams[i].free_at);
  return time;
}

void timeline_synchronize(void) {
  while (device_free_at() > world.program) timeline_spend(device_free_at() - world.program);
}

struct queue timeline_stream(uint64_t id) {
  struct stream *stream = world.streams;
  while (stream < world.streams + STREAMS - 1 && stream->id && stream->id != id) stream++;
  stream->id = id;
  return (struct queue){&world, stream};
}

void timeline_launch(struct queue queue, uint64_t ns) {
  struct stream *stream = queue.stream;
  uint64_t *end = &world.ends[world.launches++ % QUEUE_DEPTH];
  timeline_spend(minus(*end, world.program));
  *end = stream->free_at = greater(stream->free_at, world.program) + ns;
}

void timeline_begin(struct pool *pool, uint64_t card) {
  world.pool = pool;
  world.card = card;
}

uint64_t timeline_now(void) { return world.program; }

/* A frame's handle is its length, plus 1 on the host. */
static int page_make(void *device, uint64_t bytes, bool on_host, uint32_t traits, uint64_t *page) {
  (void)device, (void)traits;
  if (!on_host && world.used + bytes > world.card) return STATUS_FULL;
  world.used += on_host ? 0 : bytes;
  *page = bytes + on_host;
  return spend(on_host ? for_bytes(HOST_PAGE_NS, bytes) : CREATE_NS);
}

static int page_end(void *device, uint64_t page) {
  (void)device;
  world.used -= page % 2 ? 0 : page;
  return spend(CREATE_NS);
}

static int map(void *device, uint64_t address, uint64_t bytes, uint64_t page) {
  (void)device, (void)address;
  world.last_was_on_host = page % 2;
  timeline_totals.mapped += bytes;
  return spend(MAP_NS);
}

static int grant(void *device, uint64_t address, uint64_t bytes, struct access access) {
  (void)device, (void)address, (void)access;
  return spend(
      lesser(minus(world.channels[TO_HOST].free_at, *world.clock), GRANT_BESIDE_A_SAVE_NS) +
      (world.last_was_on_host ? for_bytes(HOST_GRANT_NS, bytes) : GRANT_NS));
}

static int unmap(void *device, uint64_t address, uint64_t bytes) {
  (void)device, (void)address, (void)bytes;
  return spend(UNMAP_NS);
}

static int reserve(void *device, uint64_t bytes, uint64_t *base) {
  (void)device;
  *base = world.addresses;
  world.addresses += bytes;
  return spend(MAP_NS);
}

static int buffer_create(void *device, uint64_t bytes, uint64_t *address) {
  (void)spend(for_bytes(BUFFER_NS, bytes));
  return reserve(device, bytes, address);
}

static void give_back(void *device, uint64_t base, uint64_t bytes) {
  (void)device, (void)base, (void)bytes;
}

static int pause_device(void *device, uint64_t deadline) {
  (void)device, (void)deadline;
  timeline_synchronize();
  return STATUS_OK;
}

static int mover_start(void *device) {
  (void)device;
  world.has_mover = true;
  world.mover = world.program;
  return STATUS_OK;
}

static int channel_open(void *device, enum channel channel, struct queue *queue) {
  (void)device;
  *queue = (struct queue){&world, &world.channels[channel]};
  return STATUS_OK;
}

static int copy(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes) {
  (void)to, (void)from;
  struct stream *own = channel.stream;
  bool is_save = own == &world.channels[TO_HOST];
  uint64_t start = greater(own->free_at, *world.clock + QUEUE_NS);
  bool is_beside = world.channels[is_save ? TO_CARD : TO_HOST].free_at > start;
  own->free_at = start + for_bytes(is_beside ? COPY_BESIDE_ANOTHER_NS : COPY_NS, bytes);
  *(is_save ? &timeline_totals.to_host : &timeline_totals.to_card) += bytes;
  return spend(QUEUE_NS);
}

static int channel_wait(struct queue channel) {
  return spend(minus(((const struct stream *)channel.stream)->free_at, *world.clock));
}

static struct inspection *inspection(struct queue channel) {
  (void)channel;
  return &world.inspection;
}

/* The search finds nothing. Both kernels start once the program's running one has ended, and hold
 * the next one up. */
static int inspect(struct queue channel) {
  struct inspection *round = &world.inspection;
  uint64_t bytes = 0;
  for (uint32_t i = 0; i < round->piece_count; i++) bytes += round->pieces[i].bytes;
  for (uint32_t i = 0; i < round->hashed_count; i++) {
    const struct movable *page = world.pool->pager.search.hashed[i];
    round->parts[i][0].low =
        timeline_contents(page->page->mappings->address, round->hashed[i].bytes);
    bytes += round->hashed[i].bytes;
    timeline_totals.hashed += round->hashed[i].bytes;
  }
  uint64_t ns = bytes * MILLISECOND / CARD_RATE +
                (round->piece_count && round->hashed_count ? 2 : 1) * KERNEL_NS;
  uint64_t start = UINT64_MAX;
  for (int i = 0; i < QUEUE_DEPTH; i++)
    if (world.ends[i] > *world.clock) start = lesser(start, world.ends[i]);
  for (int i = 0; i < STREAMS; i++)
    if (world.streams[i].free_at > *world.clock) world.streams[i].free_at += ns;
  ((struct stream *)channel.stream)->free_at =
      (start == UINT64_MAX ? *world.clock + KERNEL_NS : start) + ns;
  timeline_totals.rounds++;
  return spend(2 * QUEUE_NS);
}

/* An event is the time at which it retires, and a timer is two. */

static int event_create(struct queue queue, void **event) {
  (void)queue;
  return (*event = calloc(2, sizeof(uint64_t))) ? STATUS_OK : STATUS_FULL;
}

static void event_destroy(struct queue queue, void *event) {
  (void)queue;
  free(event);
}

static int event_record(struct queue queue, void *event) {
  *(uint64_t *)event = greater(((const struct stream *)queue.stream)->free_at, *world.clock);
  return spend(QUERY_NS);
}

static int event_query(struct queue queue, void *event) {
  (void)queue, (void)spend(QUERY_NS);
  return *(uint64_t *)event <= *world.clock ? STATUS_OK : STATUS_BUSY;
}

static int timer_start(struct queue queue, void **timer) {
  return event_create(queue, timer) == STATUS_OK ? event_record(queue, *timer) : STATUS_FULL;
}

static int timer_stop(struct queue queue, void *timer) {
  return event_record(queue, (uint64_t *)timer + 1);
}

static int timer_read(struct queue queue, void *timer, uint64_t *ns) {
  uint64_t *times = timer;
  if (event_query(queue, times + 1) != STATUS_OK) return STATUS_BUSY;
  *ns = times[1] - times[0];
  free(timer);
  return STATUS_OK;
}

static bool is_idle(struct queue queue) {
  return ((const struct stream *)queue.stream)->free_at <= *world.clock;
}

static bool is_in_call(void *stream) { return !stream; }

static bool room(void *device, uint64_t *bytes) {
  (void)device;
  *bytes = world.card - world.used;
  return true;
}

static uint64_t host_room(void *device) { return device ? 0 : 1024 * GIB; }
static uint64_t now(void *device) { return device ? 0 : *world.clock; }

static void sleep_for(void *device, uint64_t ns) {
  (void)device;
  timeline_spend(ns);
}

static bool wait_while(const atomic_uint *word, unsigned value, uint64_t deadline) {
  if (world.clock == &world.mover) {
    world.rest.word = world.pool->pager.mover_sleeps ? word : NULL;
    world.rest.value = value;
    world.rest.until = plus(deadline, 10 * MICROSECOND);
    return false;
  }
  while (*word == value && move_before(deadline)) continue;
  world.program = *word == value ? deadline : greater(world.program, world.mover) + WAKE_NS;
  return *word != value;
}

static void wake(const atomic_uint *word) { (void)word; }
static void ignore(void *device) { (void)device; }
static void block_ended(void *device, const struct block_info *info) { (void)device, (void)info; }

static void moved(void *device, uint64_t start, uint64_t end, uint64_t bytes) {
  (void)device, (void)start, (void)end, (void)bytes;
}

static void paging_failed(void *device, const char *what, int status) {
  (void)device;
  fprintf(stderr, "replay: cannot %s: error %d\n", what, status);
  exit(1);
}

const struct backend timeline_backend = {
    .block_ended = block_ended,
    .reserve = reserve,
    .unreserve = give_back,
    .page_create = page_make,
    .page_release = page_end,
    .map = map,
    .unmap = unmap,
    .grant_as = grant,
    .pause = pause_device,
    .resume = ignore,
    .mover_start = mover_start,
    .channel_open = channel_open,
    .copy = copy,
    .channel_wait = channel_wait,
    .buffer_create = buffer_create,
    .buffer_release = give_back,
    .inspection = inspection,
    .inspect = inspect,
    .timer_start = timer_start,
    .timer_stop = timer_stop,
    .timer_read = timer_read,
    .moved = moved,
    .paging_began = ignore,
    .paging_failed = paging_failed,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_query = event_query,
    .is_in_call = is_in_call,
    .is_idle = is_idle,
    .room = room,
    .host_room = host_room,
    .trim = ignore,
    .now = now,
    .sleep = sleep_for,
    .wait_while = wait_while,
    .wake = wake,
};
