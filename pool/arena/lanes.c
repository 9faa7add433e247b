/* Which lane serves which stream, and when its tickets are sealed. */
#include "pool/arena/private.h"

#include <stdlib.h>
#include <string.h>

struct lane *arena_find_stream(struct arena *arena, const void *stream) {
  lock(&arena->lock);
  struct lane *lane = arena->lanes;
  while (lane && !(lane->id && lane->stream == stream)) lane = lane->next;
  unlock(&arena->lock);
  return lane;
}

/* A closed lane can serve again once all of its tickets have retired. Lazy ones go first. */
static struct lane *find_unused(struct arena *arena) {
  struct lane *unused = NULL;
  for (struct lane *lane = arena->lanes; lane; lane = lane->next) {
    if (lane->id || (unused && unused->backlog.fences.flags)) continue;
    if (fences_poll(&lane->backlog.fences) == STATUS_OK) unused = lane;
  }
  if (!unused) return NULL;
  collect_lane(arena, unused);
  fences_detach(&unused->backlog.fences);
  return unused;
}

static struct lane *create_lane(const struct backend *backend) {
  struct lane *lane = aligned_alloc(_Alignof(struct lane), sizeof *lane);
  if (!lane) return NULL;
  memset(lane, 0, sizeof *lane);
  lock_init(&lane->lock);
  fences_init(&lane->backlog.fences, backend);
  list_init(&lane->backlog.queue);
  return lane;
}

static struct lane *add_lane(struct arena *arena) {
  struct lane *lane = create_lane(arena->budget->backend);
  if (!lane) return NULL;
  lane->backlog.fences.forwarded_sum = &arena->budget->departing;
  if (arena->lane_count < LAZY_LANES) {
    lane->backlog.fences.flags = &arena->unsealed;
    lane->backlog.fences.flag = UINT64_C(1) << arena->lane_count;
    arena->lazy[arena->lane_count] = lane;
  }
  arena->lane_count++;
  lane->next = arena->lanes;
  arena->lanes = lane;
  return lane;
}

static int start_lane(struct arena *arena, uint64_t id, struct queue queue,
                      struct lane_traits traits, const void *thread, struct lane **result) {
  if (!index_reserve(&arena->open_lanes)) return STATUS_FULL;
  struct lane *lane = find_unused(arena);
  if (!lane) lane = add_lane(arena);
  if (!lane) return STATUS_FULL;
  int status = fences_attach(&lane->backlog.fences, queue);
  if (status != STATUS_OK) return status;
  lane->stream = queue.stream;
  lane->blocking = traits.blocking;
  lane->eager = traits.eager || !lane->backlog.fences.flags;
  lane->creator = thread;
  lane->stalled_from = 0;
  lane->id = id;
  index_put(&arena->open_lanes, id, lane);
  *result = lane;
  return STATUS_OK;
}

int arena_open_lane(struct arena *arena, uint64_t id, struct queue queue, struct lane_traits traits,
                    const void *thread, struct lane **lane) {
  lock(&arena->lock);
  *lane = index_get(&arena->open_lanes, id);
  int status = *lane ? STATUS_OK : start_lane(arena, id, queue, traits, thread, lane);
  unlock(&arena->lock);
  return status;
}

static int close_lane(struct arena *arena, struct lane *lane, bool drained) {
  int status = drained ? STATUS_OK : fences_seal(&lane->backlog.fences);
  if (status != STATUS_OK) return status;
  arena_empty_shelf(arena, lane);
  if (drained) {
    fences_detach(&lane->backlog.fences);
    collect_lane(arena, lane);
  }
  (void)index_remove(&arena->open_lanes, atomic_exchange(&lane->id, 0));
  return STATUS_OK;
}

int arena_close_lane(struct arena *arena, struct lane *lane, bool drained) {
  lock(&arena->lock);
  int status = close_lane(arena, lane, drained);
  unlock(&arena->lock);
  return status;
}

void arena_close_thread(struct arena *arena, const void *thread, const void *stream) {
  lock(&arena->lock);
  for (struct lane *lane = arena->lanes; lane; lane = lane->next)
    if (lane->id && lane->creator == thread && lane->stream == stream)
      (void)close_lane(arena, lane, false);
  unlock(&arena->lock);
}

void arena_close_context(struct arena *arena, const void *context) {
  lock(&arena->lock);
  for (struct lane *lane = arena->lanes; lane; lane = lane->next)
    if (lane->backlog.fences.queue.context == context) (void)close_lane(arena, lane, true);
  unlock(&arena->lock);
}

void arena_seal(struct arena *arena, const void *stream) {
  for (uint64_t bits = atomic_load(&arena->unsealed); bits; bits &= bits - 1) {
    struct lane *lane = arena->lazy[__builtin_ctzll(bits)];
    /* A seal that fails is tried again later; its frees stay pending until then. */
    if (!stream || lane->stream == stream || lane->blocking)
      (void)fences_seal(&lane->backlog.fences);
  }
}

static bool is_stalled(const struct lane *lane) {
  return lane->stalled_from && !fences_have_retired(&lane->backlog.fences, lane->stalled_from);
}

void arena_note_stall(struct arena *arena, struct lane *lane) {
  lock(&arena->lock);
  if (!is_stalled(lane)) lane->stalled_from = fences_next(&lane->backlog.fences);
  unlock(&arena->lock);
}

bool range_is_within(const struct range *range, const struct lane *lane, enum reach reach) {
  if (!range || range->state != RANGE_PENDING) return range && range->state == RANGE_IDLE;
  const struct lane *owner = lane_of(range->backlog);
  if (owner == lane || reach == REACH_ALL) return true;
  return reach == REACH_RUNNING && (!is_stalled(owner) || range->ticket < owner->stalled_from);
}

void arena_note_forwarded(struct lane *lane, uint64_t bytes) {
  uint64_t ticket = 0;
  if (lane->eager)
    (void)fences_record(&lane->backlog.fences, bytes, &ticket);
  else
    (void)fences_open(&lane->backlog.fences, bytes);
}
