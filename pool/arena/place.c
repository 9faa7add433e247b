/* Where a block goes when nobody has to wait for it: a free range of its zone, or new pages. */
#include "pool/arena/private.h"

/* A driver call costs the same for any page, but a block that is left alone pins up to two. With
 * these sizes, that stays within a few percent of the shortest block of the huge zone. */
#define HUGE_BLOCK (768 * MIB)
#define HUGE_PAGE (16 * MIB)
/* Blocks from this size up may use the huge zone's free ranges. */
#define NEARLY_HUGE_BLOCK (128 * MIB)
/* Growth from this size up first asks whether the card has room, rather than fail half way. */
#define LARGE_GROWTH (16 * MIB)
/* Spilling leaves this much of the card to launches and modules, which cannot spill. */
#define SPILL_HEADROOM (512 * MIB)

/* A growth cuts twice and the block once more. */
enum { PLACE_RECORDS = 6 };

int zone_for(uint64_t bytes) {
  if (bytes < 16 * KIB) return ZONE_TINY;
  if (bytes < 256 * KIB) return ZONE_SMALL;
  if (bytes < 4 * MIB) return ZONE_MEDIUM;
  return bytes < HUGE_BLOCK ? ZONE_LARGE : ZONE_HUGE;
}

uint64_t zone_page_bytes(int zone) { return zone >= ZONE_HUGE ? HUGE_PAGE : SLOT_BYTES; }

/* The shorter of the best idle range and the best one that is pending on the lane. */
static struct range *fit(struct arena *arena, struct lane *lane, int zone, uint64_t bytes) {
  struct range *own = lane ? range_of(bins_fit(&lane->backlog.bins[zone], bytes)) : NULL;
  if (own && range_bytes(own) == bytes) return own;
  struct range *idle = range_of(bins_fit(&arena->ranges.zones[zone].idle, bytes));
  return own && (!idle || range_bytes(own) <= range_bytes(idle)) ? own : idle;
}

/* The start of the shortest run of idle and own pending ranges that is long enough. Ranges under
 * different tickets stay apart, so the bins do not show such runs. The search is bounded by a small
 * part of what the new pages would cost. */
static struct range *gather(struct lane *lane, int zone, uint64_t bytes) {
  const struct bins *bins = &lane->backlog.bins[zone];
  uint64_t steps = 256 * (1 + bytes / SLOT_BYTES);
  struct range *best = NULL;
  uint64_t best_bytes = UINT64_MAX;
  for (struct bin_entry *entry = NULL; steps && (entry = bins_next(bins, entry)); steps--) {
    struct range *first = range_of(entry);
    struct range *last = first;
    /* Idle ranges have joined, so a run's first pending range is its first or its second. */
    if (first->before && first->before->state == RANGE_IDLE) first = first->before;
    if (range_is_within(first->before, lane, REACH_OWN)) continue;
    for (; steps > 1 && range_is_within(last->after, lane, REACH_OWN); steps--) last = last->after;
    uint64_t length = range_end(last) - first->address;
    if (length < bytes || length >= best_bytes) continue;
    best = first;
    best_bytes = length;
  }
  return best;
}

static struct range *find_free(struct arena *arena, struct lane *lane, int zone, uint64_t bytes) {
  struct range *range = fit(arena, lane, zone, bytes);
  return range || !lane ? range : gather(lane, zone, bytes);
}

/* Other zones will do where the block cannot pin much more than its own length. */
static struct range *find_elsewhere(struct arena *arena, struct lane *lane, int own_zone,
                                    uint64_t bytes) {
  int last = bytes >= NEARLY_HUGE_BLOCK ? ZONE_HUGE : own_zone;
  struct range *range = NULL;
  for (int zone = last; !range && zone >= 0; zone--)
    if (zone != own_zone) range = find_free(arena, lane, zone, bytes);
  return range;
}

/* Before a zone grows, other zones give up their idle pages if they have many. A zone that has just
 * given some and now grows again shows that both are needed, and takes none back. */
static void move_pages(struct arena *arena, int to, uint64_t bytes) {
  struct budget *budget = arena->budget;
  if (gauge_read(&arena->pages.spare) < budget->total / 200) return;
  uint64_t now = budget_now(budget);
  uint64_t gave_at = arena->ranges.zones[to].gave_at;
  if (gave_at && now - gave_at < arena->idle_period) return;
  for (int zone = ZONE_HUGE; bytes && zone >= 0; zone--) {
    uint64_t released = zone == to ? 0 : release_zone(arena, zone, bytes, 0);
    if (released) arena->ranges.zones[zone].gave_at = now;
    bytes = minus(bytes, released);
  }
}

int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status) {
  struct budget *budget = arena->budget;
  uint64_t bytes = end - hole->address;
  if (status == STATUS_OK) status = budget->backend->grant(budget->device, hole->address, bytes);
  if (status != STATUS_OK && bytes)
    (void)dissolve(arena, ranges_cut(&arena->ranges, hole, hole->address, bytes, NULL));
  return status;
}

struct growth {
  struct range *hole;
  uint64_t start; /* of the block: the free ranges just before the hole are used too */
  uint64_t bytes; /* of the new pages */
};

static bool plan_growth(struct arena *arena, const struct lane *lane, int zone, uint64_t bytes,
                        struct growth *growth) {
  growth->hole = range_of(bins_fit(&arena->ranges.zones[zone].voids, round_up(bytes, SLOT_BYTES)));
  if (!growth->hole) return false;
  const struct range *first = growth->hole;
  while (growth->hole->address - first->address < bytes &&
         range_is_within(first->before, lane, REACH_OWN))
    first = first->before;
  growth->start = first->address;
  growth->bytes = round_up(minus(first->address + bytes, growth->hole->address), SLOT_BYTES);
  return true;
}

/* Maps the pages, of which the last `on_host` bytes are spilled. On success `*first` is the free
 * range at which the block starts. */
static int grow(struct arena *arena, struct growth growth, uint64_t on_host, struct range **first) {
  struct range *hole = growth.hole;
  if (growth.bytes) {
    uint64_t end = hole->address;
    uint64_t page_bytes = zone_page_bytes(hole->zone);
    int status = pages_add(&arena->pages, &end, growth.bytes - on_host, page_bytes,
                           hole->zone == ZONE_SPILL ? PAGE_DEDICATED : PAGE_SHARED);
    if (status == STATUS_OK)
      status = pages_add(&arena->pages, &end, on_host, page_bytes, PAGE_HOST);
    status = finish_mapping(arena, hole, end, status);
    if (status != STATUS_OK) return status;
    budget_confirm(arena->budget, growth.bytes - on_host);
    hole = ranges_cut(&arena->ranges, hole, hole->address, growth.bytes, NULL);
    hole = ranges_put(&arena->ranges, hole, RANGE_IDLE);
  }
  while (hole->address > growth.start) hole = hole->before;
  *first = hole;
  return STATUS_OK;
}

static int grow_on_card(struct arena *arena, const struct order *order, int zone, uint64_t bytes,
                        struct range **first) {
  struct growth growth;
  if (!plan_growth(arena, order->lane, zone, bytes, &growth)) {
    /* The zone's addresses are cut up. The driver can serve the block once the card has room. */
    (void)release_zone(arena, zone, UINT64_MAX, 0);
    if (!plan_growth(arena, order->lane, zone, bytes, &growth))
      return budget_room(arena->budget, 0) < round_up(bytes, SLOT_BYTES) ? STATUS_FULL
                                                                         : STATUS_DECLINED;
  }
  move_pages(arena, zone, growth.bytes);
  if (!ranges_reserve(&arena->ranges, PLACE_RECORDS)) return STATUS_DECLINED;
  if ((order->headroom || growth.bytes >= LARGE_GROWTH) &&
      budget_room(arena->budget, order->headroom) < growth.bytes)
    return STATUS_FULL;
  return grow(arena, growth, 0, first);
}

static struct range *cut_block(struct arena *arena, struct lane *lane, struct range *first,
                               uint64_t bytes) {
  return ranges_cut(&arena->ranges, first, first->address, bytes, lane ? &lane->backlog : NULL);
}

int place(struct arena *arena, const struct order *order, uint64_t bytes, struct range **range) {
  struct lane *lane = order->lane;
  int zone = zone_for(bytes);
  struct range *first = fit(arena, lane, zone, bytes);
  if (!first) {
    arena_empty_shelf(arena, lane);
    first = find_free(arena, lane, zone, bytes);
  }
  if (!first) {
    collect_all(arena);
    first = find_free(arena, lane, zone, bytes);
  }
  if (!first) first = find_elsewhere(arena, lane, zone, bytes);
  if (!first && stitch_to_save(arena, order, bytes, range) == STATUS_OK) return STATUS_OK;
  int status = first ? STATUS_OK : grow_on_card(arena, order, zone, bytes, &first);
  if (status != STATUS_OK) return status;
  if (!ranges_reserve(&arena->ranges, 1)) return STATUS_DECLINED;
  *range = cut_block(arena, lane, first, bytes);
  return STATUS_OK;
}

int place_spilled(struct arena *arena, const struct order *order, uint64_t bytes,
                  struct range **range) {
  struct budget *budget = arena->budget;
  if (!ranges_reserve(&arena->ranges, PLACE_RECORDS)) return STATUS_FULL;
  struct range *first = find_free(arena, order->lane, ZONE_SPILL, bytes);
  if (!first) {
    struct growth growth;
    if (!plan_growth(arena, order->lane, ZONE_SPILL, bytes, &growth)) return STATUS_FULL;
    uint64_t host_room = round_down(budget_spill_room(budget), SLOT_BYTES);
    uint64_t headroom = lesser(SPILL_HEADROOM, budget->total / 32);
    uint64_t on_card = round_down(budget_room(budget, headroom), SLOT_BYTES);
    /* Better a card without headroom than a failure. */
    uint64_t on_host = lesser(minus(growth.bytes, on_card), host_room);
    if (growth.bytes - on_host > budget_room(budget, 0)) return STATUS_FULL;
    int status = grow(arena, growth, on_host, &first);
    if (status != STATUS_OK) return status;
    gauge_raise(&budget->peak_spilled, gauge_read(&budget->spilled));
  }
  *range = cut_block(arena, order->lane, first, bytes);
  return STATUS_OK;
}
