/* Which lane serves which stream, when its seqnos are sealed, and what it is ordered behind. */
#include "pool/arena/private.h"

#include <stdlib.h>
#include <string.h>

uint64_t lane_id(const struct lane *lane) {
  return atomic_load_explicit(&lane->id, memory_order_acquire);
}

struct lane *arena_find_lane(struct arena *arena, const void *thread, const void *stream) {
  lock(&arena->lock);
  struct lane *lane = arena->lanes;
  while (lane && !(lane->id && lane->stream == stream && (!thread || lane->creator == thread)))
    lane = lane->next;
  unlock(&arena->lock);
  return lane;
}

/* A closed lane can serve again once all of its fences have retired. */
static struct lane *find_unused(struct arena *arena) {
  struct lane *lane = arena->lanes;
  while (lane && (lane->id || fences_poll(&lane->backlog.fences) != STATUS_OK)) lane = lane->next;
  if (!lane) return NULL;
  collect_lane(arena, lane);
  fences_detach(&lane->backlog.fences);
  return lane;
}

static struct lane *add_lane(struct arena *arena) {
  struct lane *lane = aligned_alloc(_Alignof(struct lane), sizeof *lane);
  if (!lane) return NULL;
  memset(lane, 0, sizeof *lane);
  lane->arena = arena;
  fences_init(&lane->backlog.fences, arena->budget->backend);
  lane->backlog.fences.forwarded_sum = &arena->budget->forwarded;
  list_init(&lane->backlog.queue);
  lane->next = arena->lanes;
  arena->lanes = lane;
  return lane;
}

static int start_lane(struct arena *arena, uint64_t id, struct queue queue,
                      struct lane_traits traits, const void *thread, struct lane **result) {
  if (!hash_table_reserve(&arena->open_lanes)) return STATUS_FULL;
  struct lane *lane = find_unused(arena);
  if (!lane) lane = add_lane(arena);
  if (!lane) return STATUS_FULL;
  uint64_t flag = traits.eager ? 0 : ~arena->lazy_taken & (arena->lazy_taken + 1);
  int status = fences_attach(&lane->backlog.fences, queue, flag ? &arena->unsealed : NULL, flag);
  if (status != STATUS_OK) return status;
  arena->lazy_taken |= flag;
  if (flag) arena->lazy[__builtin_ctzll(flag)] = lane;
  lane->stream = queue.stream;
  lane->blocking = traits.blocking;
  lane->eager = !flag;
  lane->creator = thread;
  lane->stalled_from = lane->follows.count = 0;
  lane->id = id;
  hash_table_put(&arena->open_lanes, id, lane);
  *result = lane;
  return STATUS_OK;
}

int arena_open_lane(struct arena *arena, uint64_t id, struct queue queue, struct lane_traits traits,
                    const void *thread, struct lane **lane) {
  lock(&arena->lock);
  *lane = hash_table_get(&arena->open_lanes, id);
  int status = *lane ? STATUS_OK : start_lane(arena, id, queue, traits, thread, lane);
  unlock(&arena->lock);
  return status;
}

static void close_lane(struct arena *arena, struct lane *lane, bool drained) {
  arena_flush_quick_list(arena, lane);
  if (drained) {
    fences_detach(&lane->backlog.fences);
    collect_lane(arena, lane);
  }
  if (hash_table_remove(&arena->open_lanes, atomic_exchange(&lane->id, 0)))
    arena->lazy_taken &= ~lane->backlog.fences.flag;
}

int lane_close(struct lane *lane, bool drained) {
  int status = drained ? STATUS_OK : lane_seal(lane);
  if (status != STATUS_OK) return status;
  lock(&lane->arena->lock);
  close_lane(lane->arena, lane, drained);
  unlock(&lane->arena->lock);
  return STATUS_OK;
}

void lanes_close_context(struct arena *arena, const void *context) {
  for (struct lane *lane = arena->lanes; lane; lane = lane->next)
    if (lane->backlog.fences.queue.context == context) close_lane(arena, lane, true);
}

int lane_seal(struct lane *lane) { return fences_seal(&lane->backlog.fences, SEALER_OWNER); }

/* A seal that fails is tried again later; its frees stay pending until then. */
void arena_seal(struct arena *arena, const void *stream, const void *thread) {
  for (uint64_t bits = atomic_load(&arena->unsealed); bits; bits &= bits - 1) {
    struct lane *lane = arena->lazy[__builtin_ctzll(bits)];
    if (lane->stream == stream)
      (void)fences_seal(&lane->backlog.fences, SEALER_NAMESAKE);
    else if ((thread ? lane->thread == thread : !stream || lane->blocking) &&
             !arena->budget->backend->is_in_call(lane->stream)) /* that may be its own seal */
      (void)fences_seal(&lane->backlog.fences, SEALER_OTHER);
  }
}

static bool is_stalled(const struct lane *lane) {
  return lane->stalled_from && !fences_have_retired(&lane->backlog.fences, lane->stalled_from);
}

void lane_note_stall(struct lane *lane) {
  lock(&lane->arena->lock);
  if (!is_stalled(lane)) lane->stalled_from = fences_next(&lane->backlog.fences);
  unlock(&lane->arena->lock);
}

void lane_note_forwarded(struct lane *lane, uint64_t bytes) {
  uint64_t seqno = 0;
  if (lane->eager)
    (void)fences_record(&lane->backlog.fences, bytes, &seqno);
  else
    (void)fences_open(&lane->backlog.fences, bytes);
}

bool lane_follows(const struct lane *lane, const struct backlog *backlog, uint64_t seqno) {
  return backlog == &lane->backlog || fences_have_retired(&backlog->fences, seqno) ||
         seqno <= points_seqno(&lane->follows, backlog);
}

bool range_is_within(const struct range *range, const struct lane *lane, enum reach reach) {
  if (!range || (range->on_host && reach != REACH_HOST)) return false;
  if (range->state != RANGE_PENDING || !lane) return range->state == RANGE_IDLE;
  if (lane_follows(lane, range->backlog, range->seqno)) return true;
  if (reach < REACH_RUNNING || range->seqno > gauge_read(&range->backlog->fences.sealed))
    return false;
  const struct lane *owner = lane_of(range->backlog);
  return reach == REACH_ALL || !is_stalled(owner) || range->seqno < owner->stalled_from;
}
