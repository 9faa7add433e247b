/* Making the arena's pending ranges idle, and giving idle pages back to the card. */
#include "pool/arena/private.h"

/* Other threads get the lock again after this much, which takes about a millisecond. */
#define BATCH_BYTES (512 * MIB)

uint64_t unmap_range(struct arena *arena, struct range *range) {
  uint64_t released = 0;
  int status = pages_remove(&arena->pages, range->address, range_bytes(range), &released);
  range->backlog = NULL;
  range->seqno = 0;
  range->on_host = false;
  (void)ranges_put(&arena->ranges, range, status == STATUS_OK ? RANGE_UNMAPPED : RANGE_ALIAS);
  return released;
}

void collect_lane(struct arena *arena, struct lane *lane) {
  struct backlog *backlog = &lane->backlog;
  quick_list_flush(lane);
  uint64_t forwarded = gauge_read(&backlog->fences.forwarded);
  if (lane->id && list_is_empty(&backlog->queue) && !forwarded) {
    lane->moved_at = 0;
    return;
  }
  (void)fences_poll(&backlog->fences);
  gauge_add(&arena->freed, minus(forwarded, gauge_read(&backlog->fences.forwarded)));
  while (!list_is_empty(&backlog->queue)) {
    struct range *range = OWNER(backlog->queue.next, struct range, queued);
    if (!fences_have_retired(&backlog->fences, range->seqno)) break;
    lane->moved_at = 0;
    bool alias = range->state == RANGE_ALIAS;
    ranges_unlist(&arena->ranges, range);
    gauge_add(&arena->freed, range_bytes(range));
    if (alias)
      budget_note_return(arena->budget, unmap_range(arena, range));
    else
      (void)ranges_put(&arena->ranges, range, RANGE_IDLE);
  }
  if (!lane->moved_at && backlog->bytes) lane->moved_at = budget_now(arena->budget);
  lane_retire_if_done(arena, lane);
}

/* Aliases of idle pages, and what the driver would not unmap or take back before. */
static void retry_leftovers(struct arena *arena) {
  struct link *aliases = &arena->ranges.aliases;
  uint64_t released = pages_release_orphans(&arena->pages);
  for (const struct link *last = aliases->previous, *link = aliases; link != last;) {
    link = aliases->next;
    struct range *range = OWNER(link, struct range, queued);
    ranges_unlist(&arena->ranges, range);
    released += unmap_range(arena, range);
  }
  if (released) budget_note_return(arena->budget, released);
}

void collect_lanes(struct arena *arena, size_t most) {
  struct link *lanes = &arena->lanes;
  for (struct link *last = lanes->previous, *link = lanes; link != last && most;) {
    list_remove(link = lanes->next);
    list_append(lanes, link);
    collect_lane(arena, OWNER(link, struct lane, member));
    most -= lanes->previous == link;
  }
  release_host_pages(arena);
}

void arena_collect(struct arena *arena) {
  arena_retire_idle_lanes(arena);
  arena_seal(arena, NULL);
  lock(&arena->lock);
  retry_leftovers(arena);
  collect_lanes(arena, SIZE_MAX);
  events_forget_retired(arena);
  unlock(&arena->lock);
}

/* The last stretch of old pages inside an idle range, of about `bytes` at most. The end goes first
 * because blocks are cut from the start. */
static bool find_old_pages(const struct pages *pages, const struct range *range, uint64_t bytes,
                           uint32_t age, bool guards_too, uint64_t *start, uint64_t *end) {
  uint64_t guard = !guards_too && range_guards(pages, range) ? GUARD_BYTES : 0;
  uint64_t first = pages_ceiling(pages, range->address + guard);
  *end = pages_floor(pages, range_end(range));
  for (*start = *end; *start > first && *end - *start < bytes;) {
    uint64_t page = pages_floor(pages, *start - 1);
    bool old = !age || pages_age(pages, page) >= age;
    if (!old && *start < *end) break;
    if (!old) *end = page;
    *start = page;
  }
  return *start < *end;
}

uint64_t release_idle(struct arena *arena, int kind, uint64_t bytes, uint32_t age,
                      bool guards_too) {
  struct ranges *ranges = &arena->ranges;
  const struct bins *idle = &ranges->idle_bins[kind];
  uint64_t released = 0;
  /* What is left of a range is shorter, so the walk comes to it later or the next one does. */
  for (struct bin_entry *next = bins_next(idle, NULL);
       next && next->bytes >= SLOT_BYTES && released < bytes;) {
    struct range *range = range_of(next);
    next = bins_next(idle, next);
    uint64_t start = 0;
    uint64_t end = 0;
    if (!find_old_pages(&arena->pages, range, bytes - released, age, guards_too, &start, &end))
      continue;
    if (!arena_reserve(arena, 2)) break;
    released += unmap_range(arena, ranges_cut(ranges, range, start, end - start, NULL));
  }
  if (released) budget_note_return(arena->budget, released);
  return released;
}

void release_host_pages(struct arena *arena) {
  if (gauge_read(&arena->pages.spare[PLACE_HOST]))
    (void)release_idle(arena, ON_HOST, UINT64_MAX, 0, true);
}

uint64_t arena_release(struct arena *arena, uint64_t bytes, uint32_t age, bool guards_too) {
  if (!gauge_read(&arena->pages.spare[PLACE_CARD])) return 0;
  uint64_t released = 0;
  bytes = lesser(bytes, BATCH_BYTES);
  lock(&arena->lock);
  for (int zone = ZONES - 1; zone >= 0 && released < bytes; zone--)
    released += release_idle(arena, zone, bytes - released, age, guards_too);
  unlock(&arena->lock);
  return released;
}

static uint64_t whole_pages(const struct pages *pages, const struct bins *bins) {
  uint64_t bytes = 0;
  for (struct bin_entry *entry = bins_next(bins, NULL); entry && entry->bytes >= SLOT_BYTES;
       entry = bins_next(bins, entry))
    bytes += minus(pages_floor(pages, range_end(range_of(entry))),
                   pages_ceiling(pages, range_of(entry)->address));
  return bytes;
}

uint64_t arena_obtainable(struct arena *arena) {
  if (!gauge_read(&arena->bytes)) return 0;
  uint64_t bytes = 0;
  lock(&arena->lock);
  if (!gauge_read(&arena->ranges.pending[PLACE_CARD]))
    bytes = gauge_read(&arena->pages.spare[PLACE_CARD]);
  else
    for (int zone = 0; zone < ZONES; zone++)
      bytes += whole_pages(&arena->pages, &arena->ranges.idle_bins[zone]);
  unlock(&arena->lock);
  return bytes;
}

int arena_regrant(struct arena *arena) {
  int status = STATUS_OK;
  lock(&arena->lock);
  for (int zone = 0; zone < ZONES; zone++)
    for (const struct range *range = arena->ranges.zones[zone].first; range; range = range->after) {
      if (range->state == RANGE_UNMAPPED) continue;
      uint64_t start = range->address;
      while (range->after && range->after->state != RANGE_UNMAPPED) range = range->after;
      if (status == STATUS_OK)
        status = pages_grant(&arena->pages, (struct span){start, range_end(range) - start});
    }
  unlock(&arena->lock);
  return status;
}
