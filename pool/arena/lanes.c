/* Which lane serves which stream, and when its seqnos are sealed. */
#include "pool/arena/private.h"

#include <stdlib.h>
#include <string.h>

/* How many busy lanes are looked at before a new one is made. */
enum { REUSE_LOOKS = 2 };

uint64_t lane_id(const struct lane *lane) {
  return atomic_load_explicit(&lane->id, memory_order_acquire);
}

struct lane *arena_find_lane(struct arena *arena, uint64_t id, const void *thread,
                             const void *stream) {
  lock(&arena->lock);
  struct lane *found = id ? hash_table_get(&arena->open_lanes, id) : NULL;
  for (struct link *link = arena->lanes.next; !id && link != &arena->lanes; link = link->next) {
    struct lane *lane = OWNER(link, struct lane, member);
    if (lane->id && lane->stream == stream && (!thread || lane->creator == thread)) found = lane;
  }
  unlock(&arena->lock);
  return found;
}

void lane_retire_if_done(struct arena *arena, struct lane *lane) {
  const struct fences *fences = &lane->backlog.fences;
  if (lane->id || !list_is_empty(&lane->backlog.queue) ||
      !fences_have_retired(fences, gauge_read(&fences->sealed)))
    return;
  quick_list_flush(lane);
  arena->allocations += atomic_exchange(&lane->allocations, 0);
  arena->frees += atomic_exchange(&lane->frees, 0);
  list_remove(&lane->member);
  list_append(&arena->unused_lanes, &lane->member);
}

static bool add_lane(struct arena *arena) {
  struct lane *lane = aligned_alloc(_Alignof(struct lane), sizeof *lane);
  if (!lane) return false;
  memset(lane, 0, sizeof *lane);
  lane->arena = arena;
  fences_init(&lane->backlog.fences, arena->budget->backend);
  lane->backlog.fences.forwarded_sum = &arena->budget->forwarded;
  list_init(&lane->backlog.queue);
  list_append(&arena->unused_lanes, &lane->member);
  return true;
}

static int start_lane(struct arena *arena, uint64_t id, struct queue queue,
                      struct lane_traits traits, const void *thread, struct lane **result) {
  struct link *unused = &arena->unused_lanes;
  if (list_is_empty(unused) && arena->closed_lanes) collect_lanes(arena, REUSE_LOOKS);
  if (!hash_table_reserve(&arena->open_lanes) || (list_is_empty(unused) && !add_lane(arena)))
    return STATUS_FULL;
  struct lane *lane = OWNER(unused->previous, struct lane, member);
  struct fences *fences = &lane->backlog.fences;
  uint64_t flag = traits.eager ? 0 : ~arena->lazy_taken & (arena->lazy_taken + 1);
  if (fences->queue.context != queue.context) fences_detach(fences); /* its events cannot serve */
  int status = fences_attach(fences, queue, flag ? &arena->unsealed : NULL, flag);
  if (status != STATUS_OK) return status;
  list_remove(&lane->member);
  list_append(&arena->lanes, &lane->member);
  arena->lazy_taken |= flag;
  if (flag) arena->lazy[__builtin_ctzll(flag)] = lane;
  lane->stream = queue.stream;
  lane->blocking = traits.blocking;
  lane->eager = !flag;
  lane->creator = thread;
  lane->stalled_from = lane->follows.count = 0;
  lane->requests = lane->contentions = lane->in_vain = 0;
  events_forget_lane(arena, lane);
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
  quick_list_flush(lane);
  if (drained) fences_detach(&lane->backlog.fences);
  if (hash_table_remove(&arena->open_lanes, atomic_exchange(&lane->id, 0)))
    arena->lazy_taken &= ~lane->backlog.fences.flag;
  arena->closed_lanes = true;
  if (drained)
    collect_lane(arena, lane);
  else
    lane_retire_if_done(arena, lane);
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
  LIST_EACH (link, &arena->lanes) {
    struct lane *lane = OWNER(link, struct lane, member);
    if (lane->backlog.fences.queue.context == context) close_lane(arena, lane, true);
  }
  LIST_EACH (link, &arena->unused_lanes) {
    struct fences *fences = &OWNER(link, struct lane, member)->backlog.fences;
    if (fences->queue.context == context) fences_detach(fences);
  }
}

int lane_seal(struct lane *lane) { return fences_seal(&lane->backlog.fences, SEALER_OWNER); }

/* A seal that fails is tried again later; its frees stay pending until then. */
void arena_seal(struct arena *arena, const void *stream) {
  for (uint64_t bits = atomic_load(&arena->unsealed); bits; bits &= bits - 1) {
    struct lane *lane = arena->lazy[__builtin_ctzll(bits)];
    if (lane->stream == stream)
      (void)fences_seal(&lane->backlog.fences, SEALER_NAMESAKE);
    else if ((!stream || lane->blocking) &&
             !arena->budget->backend->is_in_call(lane->stream)) /* that may be its own seal */
      (void)fences_seal(&lane->backlog.fences, SEALER_OTHER);
  }
}

void arena_retire_idle_lanes(struct arena *arena) {
  for (uint64_t bits = atomic_load(&arena->unsealed); bits; bits &= bits - 1)
    fences_retire_if_idle(&arena->lazy[__builtin_ctzll(bits)]->backlog.fences);
}

void lane_note_stall(struct lane *lane) {
  struct fences *fences = &lane->backlog.fences;
  lock(&lane->arena->lock);
  if (fences_have_retired(fences, lane->stalled_from)) lane->stalled_from = fences_next(fences);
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
