/* Which frees the program's own events have ordered a stream behind, through any chain of events.
 *
 * This is only a hint, since graphs and other processes can record an event unseen. A stream that
 * takes such memory is made to wait for the fence all the same, which costs nothing if the hint was
 * right. Recording or awaiting an event takes only `events_lock`, so it does not wait for the
 * arena's lock. */
#include "pool/arena/private.h"

static void add_all(struct points *to, const struct points *from, const struct backlog *except) {
  for (size_t i = 0; i < from->count; i++) {
    struct point point = from->list[i];
    if (point.backlog != except && !fences_have_retired(&point.backlog->fences, point.seqno))
      (void)points_add(to, point);
  }
}

static struct points *new_clock(struct arena *arena, const void *event) {
  struct points *clock = hash_table_reserve(&arena->events) ? calloc(1, sizeof *clock) : NULL;
  if (clock) hash_table_put(&arena->events, (uintptr_t)event, clock);
  return clock;
}

void lane_note_record(struct lane *lane, const void *event) {
  struct arena *arena = lane->arena;
  struct point own = {&lane->backlog, gauge_read(&lane->backlog.fences.sealed)};
  bool has_frees = !fences_have_retired(&lane->backlog.fences, own.seqno);
  lock(&arena->events_lock);
  struct points *clock = hash_table_get(&arena->events, (uintptr_t)event);
  if (!clock && (has_frees || lane->hints.count)) clock = new_clock(arena, event);
  if (clock) {
    clock->count = 0;
    add_all(clock, &lane->hints, NULL);
    if (has_frees) (void)points_add(clock, own);
  }
  unlock(&arena->events_lock);
}

void lane_note_wait(struct lane *lane, const void *event) {
  lock(&lane->arena->events_lock);
  const struct points *clock = hash_table_get(&lane->arena->events, (uintptr_t)event);
  if (clock) add_all(&lane->hints, clock, &lane->backlog);
  unlock(&lane->arena->events_lock);
}

void arena_forget_event(struct arena *arena, const void *event) {
  lock(&arena->events_lock);
  struct points *clock = hash_table_get(&arena->events, (uintptr_t)event);
  if (clock) clock->count = 0;
  unlock(&arena->events_lock);
}

void events_offer(struct arena *arena, struct lane *lane, struct link *donors) {
  lock(&arena->events_lock);
  points_drop_retired(&lane->hints);
  for (size_t i = 0; i < lane->hints.count; i++) {
    struct lane *donor = lane_of(lane->hints.list[i].backlog);
    donor->offers_until = lane->hints.list[i].seqno;
    list_append(donors, &donor->donor);
  }
  unlock(&arena->events_lock);
}

static bool free_clock(void *value, void *even_if_in_use) {
  struct points *clock = value;
  if (!even_if_in_use) points_drop_retired(clock);
  if (clock->count && !even_if_in_use) return false;
  free(clock->list);
  free(clock);
  return true;
}

void events_forget_retired(struct arena *arena) {
  lock(&arena->events_lock);
  hash_table_sweep(&arena->events, free_clock, NULL);
  unlock(&arena->events_lock);
}

void events_forget_lane(struct arena *arena, struct lane *lane) {
  lock(&arena->events_lock);
  lane->hints.count = 0;
  unlock(&arena->events_lock);
}

void events_destroy(struct arena *arena) {
  hash_table_sweep(&arena->events, free_clock, arena);
  hash_table_destroy(&arena->events);
}
