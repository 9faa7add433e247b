/* Where a block goes when nobody has to wait for it: a free range, or new pages. */
#include "pool/arena/private.h"

/* A lane gets bins once it has made this many requests. Until then its queue is searched, so that a
 * short-lived stream costs little. */
enum { REQUESTS_FOR_BINS = 4 };
/* How many lanes to poll for a better fit, when a request already has a range that would do. */
enum { LOOKS_FOR_BETTER = 2 };
/* A zone takes free memory from those of larger blocks once it has this part of the arena. */
enum { OWN_SHARE = 20 };
#define OWN_BYTES_MIN (16 * MIB)
#define LONG_RANGE (64 * MIB)

int zone_for(uint64_t bytes) {
  if (bytes < 16 * KIB) return ZONE_TINY;
  if (bytes < 256 * KIB) return ZONE_SMALL;
  return bytes < 4 * MIB ? ZONE_MEDIUM : ZONE_LARGE;
}

static bool ends_at_a_hole(const struct range *range) {
  return range->after && range->after->state == RANGE_UNMAPPED;
}

/* A block at the end of its zone's pages needs new ones for its guard, and those would serve the
 * next blocks in turn. So that place comes last, or the zone would grow and never reuse. */
static struct range *fit_idle(struct arena *arena, int kind, uint64_t bytes) {
  const struct bins *bins = &arena->ranges.idle_bins[kind];
  struct range *range = range_of(bins_fit(bins, bytes));
  if (!range || range_bytes(range) - bytes >= GUARD_BYTES || !ends_at_a_hole(range)) return range;
  return range_of(bins_fit(bins, bytes + GUARD_BYTES));
}

/* The shorter of the best idle range and the best one that is pending on the lane. */
static struct range *fit(struct arena *arena, const struct lane *lane, int kind, uint64_t bytes) {
  const struct bins *pending = lane ? lane->backlog.bins : NULL;
  struct range *own = pending ? range_of(bins_fit(&pending[kind], bytes)) : NULL;
  if (own && range_bytes(own) == bytes) return own;
  if (own && stages_keep(&arena->stages, lane, range_bytes(own))) own = NULL;
  struct range *idle = fit_idle(arena, kind, bytes);
  return own && (!idle || range_bytes(own) <= range_bytes(idle)) ? own : idle;
}

/* In ZONE_LARGE, a shorter block takes a range that is too short for that zone's own blocks, or
 * else packs with others at the start of a range of at least LONG_RANGE. */
static struct range *fit_in(struct arena *arena, const struct lane *lane, unsigned zones,
                            uint64_t bytes) {
  struct range *range = NULL;
  for (; zones && !range; zones &= zones - 1) {
    int zone = __builtin_ctz(zones);
    range = fit(arena, lane, zone, bytes);
    if (range && zone == ZONE_LARGE && zone != zone_for(bytes) &&
        zone_for(range_bytes(range)) == zone)
      range = fit(arena, lane, zone, LONG_RANGE);
  }
  return range;
}

/* Small survivors would cut up the memory of larger blocks, so they keep to their own pages while
 * those cost little. */
static unsigned larger_zones(const struct arena *arena, int zone) {
  uint64_t mapped = 0;
  for (int other = 0; other < ZONES; other++) mapped += arena->ranges.zones[other].mapped;
  bool has_share = arena->ranges.zones[zone].mapped >= greater(OWN_BYTES_MIN, mapped / OWN_SHARE);
  return has_share ? ALL_ZONES & ~1U << zone : 0;
}

static int cut_block(struct arena *arena, struct lane *lane, struct range *first, uint64_t bytes,
                     struct range **range) {
  if (!arena_reserve(arena, 1)) return STATUS_DECLINED;
  *range = ranges_cut(&arena->ranges, first, first->address, bytes, lane ? &lane->backlog : NULL);
  return STATUS_OK;
}

static int find_free(struct arena *arena, const struct request *request, unsigned zones,
                     uint64_t bytes, struct range **range) {
  struct range *first = fit_in(arena, request->lane, zones, bytes);
  return first ? cut_block(arena, request->lane, first, bytes, range)
               : reuse_run(arena, request, zones, bytes, range);
}

/* A poll costs a hundredth of a new page. */
static void collect(struct arena *arena, uint64_t bytes) {
  if (arena->host_has_waited) arena->host_has_waited = false;
  if (gauge_read(&arena->unsealed)) {
    unlock(&arena->lock);
    arena_retire_idle_lanes(arena);
    lock(&arena->lock);
  }
  collect_lanes(arena, 64 + bytes / MIB);
}

static int grow_for(struct arena *arena, const struct request *request, uint64_t bytes,
                    struct range **range) {
  struct range *first = NULL;
  uint64_t start = 0;
  int status = grow_on_card(arena, request, bytes, &first, &start);
  if (status != STATUS_OK) return status;
  if (!arena_reserve(arena, 2)) return STATUS_DECLINED;
  *range = ranges_cut(&arena->ranges, first, start, bytes,
                      request->lane ? &request->lane->backlog : NULL);
  return STATUS_OK;
}

/* With no stream, only idle memory will do. */
static int place_plain(struct arena *arena, const struct request *request, uint64_t bytes,
                       struct range **range) {
  struct range *first = fit_in(arena, NULL, 1U << zone_for(bytes), bytes);
  return first ? cut_block(arena, NULL, first, bytes, range)
               : grow_for(arena, request, bytes, range);
}

/* Whether to search runs before cutting `range` up: if the program's events have ordered the stream
 * behind other lanes' frees, or if a medium block would take pages that were mapped ahead while
 * enough is pending. */
static bool may_do_better(struct arena *arena, const struct lane *lane, const struct range *range,
                          uint64_t bytes) {
  bool is_fresh = range->zone == ZONE_MEDIUM && range->state == RANGE_IDLE &&
                  ends_at_a_hole(range) && lane->backlog.bins && !lane->quick_bins &&
                  gauge_read(&arena->ranges.pending[PLACE_CARD]) >= bytes;
  if (is_fresh) collect_lanes(arena, LOOKS_FOR_BETTER);
  return is_fresh || lane->hints.count;
}

static int place_ordered(struct arena *arena, const struct request *request, uint64_t bytes,
                         struct range **range) {
  struct lane *lane = request->lane;
  if (!lane->backlog.bins && ++lane->requests >= REQUESTS_FOR_BINS) ranges_add_bins(&lane->backlog);
  int zone = zone_for(bytes);
  struct range *first = fit(arena, lane, zone, bytes);
  /* Ranges that have retired unseen would scatter the blocks. */
  if (lane->hints.count && arena->host_has_waited && zone >= ZONE_MEDIUM &&
      !(first && range_bytes(first) == bytes)) {
    collect(arena, bytes);
    first = fit(arena, lane, zone, bytes);
  }
  if (first && range_bytes(first) > bytes && zone >= ZONE_MEDIUM &&
      may_do_better(arena, lane, first, bytes)) {
    int status = reuse_run(arena, request, 1U << zone, bytes, range);
    if (status != STATUS_FULL) return status;
    first = fit(arena, lane, zone, bytes);
  }
  unsigned larger = first ? 0 : larger_zones(arena, zone);
  if (larger && lane->hints.count &&
      reuse_run(arena, request, 1U << zone | larger, bytes, range) == STATUS_OK)
    return STATUS_OK;
  if (!first) first = fit_in(arena, lane, larger, bytes);
  if (first) return cut_block(arena, lane, first, bytes, range);

  quick_list_flush(lane);
  int status = find_free(arena, request, 1U << zone, bytes, range);
  if (status != STATUS_FULL) return status;
  collect(arena, bytes);
  status = find_free(arena, request, 1U << zone, bytes, range);
  if (status == STATUS_FULL)
    status = find_free(arena, request, larger | ((1U << zone) - 1), bytes, range);
  if (status != STATUS_FULL) return status;
  first = range_of(bins_fit(&arena->ranges.idle_bins[zone], bytes));
  if (first) return cut_block(arena, lane, first, bytes, range);
  if (stitch_to_save(arena, request, bytes, range) == STATUS_OK) return STATUS_OK;
  return grow_for(arena, request, bytes, range);
}

int place(struct arena *arena, const struct request *request, uint64_t bytes,
          struct range **range) {
  if (!request->lane) return place_plain(arena, request, bytes, range);
  if (zone_for(bytes) < ZONE_MEDIUM) return place_ordered(arena, request, bytes, range);
  /* On a card that is filling up, any memory will do. */
  bool has_room = request->effort == EFFORT_PLAIN && !budget_is_crowded(arena->budget) &&
                  budget_last_room(arena->budget) / 4 >= bytes;
  stages_begin(&arena->stages, request->lane, bytes, has_room);
  int status = place_ordered(arena, request, bytes, range);
  stages_end(&arena->stages);
  return status;
}

int place_spilled(struct arena *arena, const struct request *request, uint64_t bytes,
                  struct range **range) {
  struct range_search search = {arena, request->lane, SUPPLY_HOST, ALL_ZONES, .steps = UINT64_MAX};
  struct range *first = fit(arena, request->lane, ON_HOST, bytes);
  if (!first) first = runs_fit(&search, bytes);
  int status = first ? STATUS_OK : grow_onto_host(arena, request->lane, bytes, &first);
  if (status == STATUS_OK) status = cut_block(arena, request->lane, first, bytes, range);
  return status == STATUS_DECLINED ? STATUS_FULL : status;
}
