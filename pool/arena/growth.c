/* Growing the arena by new pages. The driver's cost is for each page, whatever its length, so pages
 * are long: a long block gets pages of its own, and short ones share a page that is mapped ahead of
 * need. */
#include "pool/arena/private.h"

/* From this size up, a block shares no new page with others. */
#define LONG_BLOCK (2 * PAGE_BYTES_MAX)
/* Growth from this size up first asks whether the card has room, rather than fail half way. */
#define LARGE_GROWTH (4 * PAGE_BYTES_MAX)

/* A growth cuts once for each place. */
enum { GROWTH_RECORDS = PLACES };
/* Nothing is mapped ahead beyond this part of the room that is left. */
enum { AHEAD_SHARE = 16 };

struct growth {
  struct range *hole;
  uint64_t start; /* of the block: the free ranges just before the hole are used too */
  uint64_t bytes; /* of the new pages */
};

/* 32 MiB, as the driver's own mempools take at a time, until the zone has 512 MiB mapped. */
static uint64_t longest_shared_page(const struct arena *arena, int zone) {
  return arena->ranges.zones[zone].mapped < 8 * PAGE_BYTES_MAX ? 32 * MIB : PAGE_BYTES_MAX;
}

/* The length of a page that is mapped with more blocks like this one in mind. */
static uint64_t page_ahead(const struct arena *arena, int zone, uint64_t block_bytes) {
  if (block_bytes >= LONG_BLOCK) return SLOT_BYTES;
  uint64_t mapped = arena->ranges.zones[zone].mapped;
  uint64_t shared = longest_shared_page(arena, zone);
  uint64_t wanted = lesser(greater(8 * block_bytes, mapped / 2), shared);
  if (block_bytes > shared)
    wanted = mapped >= 4 * block_bytes ? round_up(block_bytes, SLOT_BYTES) : 0;
  uint64_t most =
      lesser(arena->pages.longest[PLACE_CARD], budget_last_room(arena->budget) / AHEAD_SHARE);
  return greater(SLOT_BYTES, round_down(lesser(wanted, most), SLOT_BYTES));
}

static bool plan_growth(struct arena *arena, const struct lane *lane, enum supply supply, int zone,
                        uint64_t bytes, struct growth *growth) {
  growth->hole =
      range_of(bins_fit(&arena->ranges.zones[zone].unmapped, round_up(bytes, SLOT_BYTES)));
  if (!growth->hole) return false;
  const struct range *first = growth->hole;
  while (growth->hole->address - first->address < bytes &&
         range_is_within(first->before, lane, supply))
    first = first->before;
  growth->start = first->address;
  growth->bytes = round_up(minus(first->address + bytes, growth->hole->address), SLOT_BYTES);
  return true;
}

int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status) {
  uint64_t bytes = end - hole->address;
  if (status == STATUS_OK) status = pages_grant(&arena->pages, (struct span){hole->address, bytes});
  if (status != STATUS_OK && bytes)
    (void)unmap_range(arena, ranges_cut(&arena->ranges, hole, hole->address, bytes, NULL));
  return status;
}

/* Maps the pages, of which the last `on_host` bytes are spilled. */
static int grow(struct arena *arena, struct growth growth, uint64_t on_host, struct range **first) {
  struct ranges *ranges = &arena->ranges;
  struct range *hole = growth.hole;
  uint64_t end = hole->address;
  uint64_t parts[PLACES] = {growth.bytes - on_host, on_host};
  int status = pages_add(&arena->pages, &end, parts[PLACE_CARD], PLACE_CARD);
  if (status == STATUS_OK) status = pages_add(&arena->pages, &end, on_host, PLACE_HOST);
  if (growth.bytes) status = finish_mapping(arena, hole, end, status);
  if (status != STATUS_OK) return status;
  budget_confirm(arena->budget, parts[PLACE_CARD]);
  *first = hole;
  for (int place = 0; place < PLACES; place++) {
    if (!parts[place]) continue;
    struct range *part = ranges_cut(ranges, hole, hole->address, parts[place], NULL);
    part->on_host = pages_at(&arena->pages, part->address)->page->place == PLACE_HOST;
    *first = ranges_put(ranges, part, RANGE_IDLE);
    hole = (*first)->after;
  }
  while ((*first)->address > growth.start) *first = (*first)->before;
  return STATUS_OK;
}

/* Before a zone grows, the zones of smaller blocks give back their idle pages if there are many. A
 * zone that gave pages within `settings.idle` and now grows again needs them too, and takes none
 * from others. */
static void release_other_zones(struct arena *arena, int growing, uint64_t bytes) {
  struct budget *budget = arena->budget;
  if (gauge_read(&arena->pages.spare[PLACE_CARD]) < budget->settings.total / 200) return;
  uint64_t now = budget_now(budget);
  uint64_t gave_at = arena->ranges.zones[growing].gave_at;
  if (gave_at && now - gave_at < budget->settings.idle) return;
  for (int zone = growing - 1; bytes && zone >= 0; zone--) {
    uint64_t released = release_idle(arena, zone, bytes, 0, false);
    if (released) arena->ranges.zones[zone].gave_at = now;
    bytes = minus(bytes, released);
  }
}

int grow_on_card(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **first, uint64_t *start) {
  struct growth growth;
  int zone = zone_for(bytes);
  if (!plan_growth(arena, request->lane, SUPPLY_OWN, zone, bytes, &growth)) {
    /* The zone's addresses are cut up. The driver can serve the block once the card has room. */
    (void)release_idle(arena, zone, UINT64_MAX, 0, true);
    if (!plan_growth(arena, request->lane, SUPPLY_OWN, zone, bytes, &growth))
      return budget_room(arena->budget, 0) < round_up(bytes, SLOT_BYTES) ? STATUS_FULL
                                                                         : STATUS_DECLINED;
  }
  uint64_t shared = longest_shared_page(arena, zone);
  bool on_shared_page = pages_floor(&arena->pages, growth.start) != growth.start;
  if (bytes >= LONG_BLOCK && on_shared_page && request->effort == EFFORT_PLAIN &&
      growth.hole->address - growth.start <= shared)
    growth = (struct growth){growth.hole, growth.hole->address, round_up(bytes, SLOT_BYTES)};
  release_other_zones(arena, zone, growth.bytes);
  if (!arena_reserve(arena, GROWTH_RECORDS)) return STATUS_DECLINED;
  uint64_t headroom = budget_headroom(arena->budget, request->effort);
  if ((headroom || growth.bytes >= LARGE_GROWTH) &&
      budget_room(arena->budget, headroom) < growth.bytes)
    return STATUS_FULL;
  if (growth.bytes && request->effort == EFFORT_PLAIN) {
    uint64_t page = bytes <= shared ? page_ahead(arena, zone, bytes) : 0;
    growth.bytes = greater(growth.bytes, lesser(page, range_bytes(growth.hole)));
  }
  *start = growth.start;
  int status = grow(arena, growth, 0, first);
  if (status == STATUS_FULL) (void)budget_card_room(arena->budget); /* so that less goes ahead */
  return status;
}

void grow_guard(struct arena *arena, const struct range *block) {
  uint64_t end = range_end(block) + GUARD_BYTES;
  if (pages_at(&arena->pages, end - 1) || block->on_host) return;
  struct range *hole = block->after;
  while (hole && range_end(hole) < end) hole = hole->after;
  uint64_t room =
      minus(budget_last_room(arena->budget), budget_headroom(arena->budget, EFFORT_PLAIN));
  if (!hole || room < SLOT_BYTES || !arena_reserve(arena, GROWTH_RECORDS)) return;
  uint64_t bytes = lesser(page_ahead(arena, block->zone, range_bytes(block)), range_bytes(hole));
  struct range *first = NULL;
  if (grow(arena, (struct growth){hole, hole->address, bytes}, 0, &first) != STATUS_OK)
    (void)budget_card_room(arena->budget);
}

int grow_onto_host(struct arena *arena, const struct lane *lane, uint64_t bytes,
                   struct range **first) {
  struct budget *budget = arena->budget;
  struct growth growth;
  int zone = zone_for(bytes);
  while (zone < ZONES && !plan_growth(arena, lane, SUPPLY_HOST, zone, bytes, &growth)) zone++;
  if (zone >= ZONES || !arena_reserve(arena, GROWTH_RECORDS)) return STATUS_FULL;
  uint64_t host_room = round_down(budget_spill_room(budget), SLOT_BYTES);
  uint64_t on_card = round_down(budget_room_when_spilling(budget), SLOT_BYTES);
  /* Better a card without headroom than a failure. */
  uint64_t on_host = lesser(minus(growth.bytes, on_card), host_room);
  if (growth.bytes - on_host > budget_room(budget, 0)) return STATUS_FULL;
  int status = grow(arena, growth, on_host, first);
  gauge_raise(&budget->peak_spilled, gauge_read(&budget->spilled));
  return status;
}
