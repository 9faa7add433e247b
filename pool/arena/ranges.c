#include "pool/arena/ranges.h"

#include <stdlib.h>

/* What the driver maps at a time for its mempools. */
#define DRIVER_CHUNK (32 * MIB)

_Static_assert(sizeof(struct range) == 2 * (size_t)CACHE_LINE, "no other record shares its lines");

/* The bins for a range in its state. Null for an alias, or if its backlog has no bins. */
static struct bins *bins_of(struct ranges *ranges, const struct range *range) {
  if (range->state == RANGE_ALIAS) return NULL;
  if (range->state == RANGE_PENDING)
    return range->backlog->bins ? &range->backlog->bins[range_kind(range)] : NULL;
  return range->state == RANGE_IDLE ? &ranges->idle_bins[range_kind(range)]
                                    : &ranges->zones[range->zone].unmapped;
}

static bool is_queued(const struct range *range) {
  return range->state == RANGE_PENDING || range->state == RANGE_ALIAS;
}

/* To subtract, pass `bytes` negated modulo 2^64. */
static void count(struct ranges *ranges, const struct range *range, uint64_t bytes) {
  enum place place = range->on_host ? PLACE_HOST : PLACE_CARD;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes null bins for null `ranges`
  if (range->state == RANGE_UNMAPPED) ranges->zones[range->zone].mapped -= bytes;
  if (range->state == RANGE_IDLE) gauge_add(&ranges->idle[place], bytes);
  if (range->state != RANGE_PENDING) return;
  gauge_add(&ranges->pending[place], bytes);
  range->backlog->bytes += bytes;
}

/* Frees arrive nearly in the order of their seqnos, so the search from the back is short. */
static void enqueue(struct ranges *ranges, struct range *range) {
  struct link *head = range->backlog ? &range->backlog->queue : &ranges->aliases;
  struct link *place = head->previous;
  while (place != head && OWNER(place, struct range, queued)->seqno > range->seqno)
    place = place->previous;
  list_insert_after(place, &range->queued);
}

static void bin(struct ranges *ranges, struct range *range) {
  struct bins *bins = bins_of(ranges, range);
  if (bins) bins_add(bins, &range->entry, BIN_FRONT);
  count(ranges, range, range_bytes(range));
}

static void unbin(struct ranges *ranges, struct range *range) {
  struct bins *bins = bins_of(ranges, range);
  if (bins) bins_remove(bins, &range->entry);
  count(ranges, range, -range_bytes(range));
}

void ranges_unlist(struct ranges *ranges, struct range *range) {
  unbin(ranges, range);
  if (is_queued(range)) list_remove(&range->queued);
  range->state = RANGE_TAKEN;
}

/* Never writes the key, which a free with a stale pointer may be reading. */
static struct range *new_range(struct ranges *ranges, uint64_t address, uint64_t bytes,
                               uint8_t zone, uint8_t state) {
  struct range *range = slab_take(&ranges->records);
  range->before = range->after = NULL;
  range->address = address;
  range->entry.bytes = bytes;
  range->backlog = NULL;
  range->seqno = 0;
  range->zone = zone;
  range->state = state;
  range->on_host = false;
  return range;
}

struct range *ranges_split(struct ranges *ranges, struct range *range, uint64_t address) {
  struct range *rest =
      new_range(ranges, address, range_end(range) - address, range->zone, range->state);
  range->entry.bytes = address - range->address;
  rest->backlog = range->backlog;
  rest->seqno = range->seqno;
  rest->on_host = range->on_host;
  rest->before = range;
  rest->after = range->after;
  if (rest->after) rest->after->before = rest;
  range->after = rest;
  if (is_queued(range)) list_insert_after(&range->queued, &rest->queued);
  return rest;
}

/* Neither range is listed. The first one lives on, so no record ever changes its address. */
static void join_next(struct ranges *ranges, struct range *range) {
  struct range *next = range->after;
  range->entry.bytes += range_bytes(next);
  range->after = next->after;
  if (range->after) range->after->before = range;
  range->on_host |= next->on_host;
  slab_give(&ranges->records, next);
}

struct range *ranges_cut(struct ranges *ranges, struct range *from, uint64_t address,
                         uint64_t bytes, struct backlog *heir) {
  while (range_end(from) <= address) from = from->after;
  unbin(ranges, from);
  struct range *whole = from;
  if (from->address < address) {
    whole = ranges_split(ranges, from, address);
    bin(ranges, from);
  }
  uint64_t end = address + bytes;
  uint64_t seqno = 0;
  for (struct range *part = whole;; part = whole->after) {
    if (part != whole) unbin(ranges, part);
    if (range_end(part) > end) bin(ranges, ranges_split(ranges, part, end));
    if (is_queued(part)) {
      list_remove(&part->queued);
      if (part->backlog == heir)
        seqno = greater(seqno, part->seqno);
      else if (!fences_have_retired(&part->backlog->fences, part->seqno))
        seqno = fences_seqno(&heir->fences);
    }
    if (part != whole) join_next(ranges, whole);
    if (range_end(whole) == end) break;
  }
  whole->state = RANGE_TAKEN;
  whole->backlog = seqno ? heir : NULL;
  whole->seqno = seqno;
  return whole;
}

/* Pending ranges join only under one seqno: a later fence may never retire. */
static bool is_like(const struct range *other, const struct range *range, enum range_state state) {
  if (!other || other->state != state || state == RANGE_ALIAS || other->on_host != range->on_host)
    return false;
  return state != RANGE_PENDING ||
         (other->backlog == range->backlog && other->seqno == range->seqno);
}

struct range *ranges_put(struct ranges *ranges, struct range *range, enum range_state state) {
  if (is_like(range->after, range, state)) {
    ranges_unlist(ranges, range->after);
    join_next(ranges, range);
  }
  if (is_like(range->before, range, state)) {
    range = range->before;
    ranges_unlist(ranges, range);
    join_next(ranges, range);
  }
  range->state = (uint8_t)state;
  bin(ranges, range);
  if (is_queued(range)) enqueue(ranges, range);
  return range;
}

void ranges_add_bins(struct backlog *backlog) {
  if (!(backlog->bins = calloc(BIN_KINDS, sizeof *backlog->bins))) return;
  LIST_EACH (link, &backlog->queue) {
    struct range *range = OWNER(link, struct range, queued);
    if (range->state == RANGE_PENDING)
      bins_add(&backlog->bins[range_kind(range)], &range->entry, BIN_FRONT);
  }
}

bool range_guards(const struct pages *pages, const struct range *range) {
  const struct range *block = range->before;
  if (range->on_host || !block || (block->state != RANGE_TAKEN && block->state != RANGE_PENDING))
    return false;
  bool is_last = !range->after || (range->after->state == RANGE_UNMAPPED && !range->after->after);
  return is_last || range_bytes(block) % DRIVER_CHUNK ||
         pages_at(pages, range->address)->page->bytes == SLOT_BYTES;
}

void ranges_init(struct ranges *ranges) {
  list_init(&ranges->aliases);
  slab_init(&ranges->records, sizeof(struct range));
}

bool ranges_cover(struct ranges *ranges, uint64_t base, const uint64_t lengths[ZONES]) {
  if (!slab_reserve(&ranges->records, ZONES)) return false;
  for (int zone = 0; zone < ZONES; base += lengths[zone++]) {
    ranges->zones[zone].first =
        new_range(ranges, base, lengths[zone], (uint8_t)zone, RANGE_UNMAPPED);
    ranges->zones[zone].mapped = lengths[zone];
    bin(ranges, ranges->zones[zone].first);
  }
  return true;
}
