#include "pool/arena/ranges.h"

#include <stdlib.h>

_Static_assert(sizeof(struct range) == 2 * (size_t)CACHE_LINE, "adjust the padding");

static struct range **starter_of(const struct ranges *ranges, uint64_t address) {
  return &ranges->starters[(address - ranges->base) / SLOT_BYTES];
}

static struct bins *bins_of(struct ranges *ranges, const struct range *range) {
  struct zone *zone = &ranges->zones[range->zone];
  if (range->state == RANGE_PENDING) return &range->backlog->bins[range->zone];
  return range->state == RANGE_IDLE ? &zone->idle : &zone->voids;
}

static bool is_queued(const struct range *range) {
  return range->state == RANGE_PENDING || range->state == RANGE_GHOST;
}

/* `bytes` is negated, modulo 2^64, to take them off. */
static void count(struct ranges *ranges, const struct range *range, uint64_t bytes) {
  bool pending = range->state == RANGE_PENDING;
  if (pending)
    range->backlog->bytes += bytes;
  else if (range->state == RANGE_IDLE)
    ranges->zones[range->zone].idle_bytes += bytes;
  else
    return;
  gauge *sum = pending ? &ranges->pending : &ranges->idle;
  gauge_add(range->zone == ZONE_SPILL ? &ranges->spill_free : sum, bytes);
}

/* Frees arrive nearly in the order of their tickets, so the search from the back is short. */
static void enqueue(struct ranges *ranges, struct range *range) {
  struct link *head = range->backlog ? &range->backlog->queue : &ranges->ghosts;
  struct link *place = head->previous;
  while (place != head && OWNER(place, struct range, order)->ticket > range->ticket)
    place = place->previous;
  list_insert_after(place, &range->order);
}

static void bin(struct ranges *ranges, struct range *range) {
  if (range->state != RANGE_GHOST) bins_add(bins_of(ranges, range), &range->entry, BIN_FRONT);
  count(ranges, range, range_bytes(range));
}

static void unbin(struct ranges *ranges, struct range *range) {
  if (range->state != RANGE_GHOST) bins_remove(bins_of(ranges, range), &range->entry);
  count(ranges, range, -range_bytes(range));
}

void ranges_unfile(struct ranges *ranges, struct range *range) {
  unbin(ranges, range);
  if (is_queued(range)) list_remove(&range->order);
  range->state = RANGE_TAKEN;
}

/* Never writes the key, which a free with a stale pointer may be reading. */
static struct range *new_range(struct ranges *ranges, uint64_t address, uint64_t bytes,
                               uint8_t zone, uint8_t state) {
  struct range *range = stock_take(&ranges->records);
  range->before = range->after = NULL;
  range->address = address;
  range->entry.bytes = bytes;
  range->backlog = NULL;
  range->ticket = 0;
  range->zone = zone;
  range->state = state;
  *starter_of(ranges, address) = range;
  return range;
}

/* Of a range that is out of its bin. The second part follows it in its queue, and is returned. */
static struct range *split(struct ranges *ranges, struct range *range, uint64_t address) {
  struct range *rest =
      new_range(ranges, address, range_end(range) - address, range->zone, range->state);
  range->entry.bytes = address - range->address;
  rest->backlog = range->backlog;
  rest->ticket = range->ticket;
  rest->before = range;
  rest->after = range->after;
  if (rest->after) rest->after->before = rest;
  range->after = rest;
  if (is_queued(range)) list_insert_after(&range->order, &rest->order);
  return rest;
}

/* Neither range is filed. The first one lives on, so no record ever changes its address. */
static void join_next(struct ranges *ranges, struct range *range) {
  struct range *next = range->after;
  range->entry.bytes += range_bytes(next);
  range->after = next->after;
  if (range->after) range->after->before = range;
  struct range **starter = starter_of(ranges, next->address);
  if (*starter == next) {
    if (starter == starter_of(ranges, range->address))
      *starter = range;
    else if (range->after && starter == starter_of(ranges, range_end(range)))
      *starter = range->after;
    else
      *starter = NULL;
  }
  stock_give(&ranges->records, next);
}

struct range *ranges_cut(struct ranges *ranges, struct range *from, uint64_t address,
                         uint64_t bytes, struct backlog *heir) {
  while (range_end(from) <= address) from = from->after;
  unbin(ranges, from);
  struct range *whole = from;
  if (from->address < address) {
    whole = split(ranges, from, address);
    bin(ranges, from);
  }
  uint64_t end = address + bytes;
  uint64_t ticket = 0;
  for (struct range *part = whole;; part = whole->after) {
    if (part != whole) unbin(ranges, part);
    if (range_end(part) > end) bin(ranges, split(ranges, part, end));
    if (is_queued(part)) {
      list_remove(&part->order);
      if (part->backlog == heir) ticket = greater(ticket, part->ticket);
    }
    if (part != whole) join_next(ranges, whole);
    if (range_end(whole) == end) break;
  }
  whole->state = RANGE_TAKEN;
  whole->backlog = ticket ? heir : NULL;
  whole->ticket = ticket;
  return whole;
}

/* Pending ranges join only under one ticket: a later fence may never retire. */
static bool is_like(const struct range *other, const struct range *range, enum range_state state) {
  if (!other || other->state != state || state == RANGE_GHOST) return false;
  return state != RANGE_PENDING ||
         (other->backlog == range->backlog && other->ticket == range->ticket);
}

struct range *ranges_put(struct ranges *ranges, struct range *range, enum range_state state) {
  if (is_like(range->after, range, state)) {
    ranges_unfile(ranges, range->after);
    join_next(ranges, range);
  }
  if (is_like(range->before, range, state)) {
    range = range->before;
    ranges_unfile(ranges, range);
    join_next(ranges, range);
  }
  range->state = (uint8_t)state;
  bin(ranges, range);
  if (is_queued(range)) enqueue(ranges, range);
  return range;
}

struct range *ranges_find(const struct ranges *ranges, uint64_t address) {
  struct range **starter = starter_of(ranges, address);
  while (!*starter) starter--;
  struct range *range = *starter;
  while (range->address > address) range = range->before;
  while (range_end(range) <= address) range = range->after;
  return range;
}

void ranges_init(struct ranges *ranges) {
  *ranges = (struct ranges){0};
  list_init(&ranges->ghosts);
  stock_init(&ranges->records, sizeof(struct range));
}

bool ranges_cover(struct ranges *ranges, uint64_t base, const uint64_t lengths[ZONES]) {
  uint64_t bytes = 0;
  for (int zone = 0; zone < ZONES; zone++) bytes += lengths[zone];
  if (!ranges_reserve(ranges, ZONES)) return false;
  ranges->starters = calloc(bytes / SLOT_BYTES, sizeof(struct range *));
  if (!ranges->starters) return false;
  ranges->base = base;
  for (int zone = 0; zone < ZONES; base += lengths[zone++]) {
    ranges->zones[zone].first = new_range(ranges, base, lengths[zone], (uint8_t)zone, RANGE_VOID);
    bin(ranges, ranges->zones[zone].first);
  }
  return true;
}

void ranges_destroy(struct ranges *ranges) {
  free(ranges->starters);
  stock_destroy(&ranges->records);
}
