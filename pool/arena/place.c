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

/* A growth cuts once for each place. */
enum { GROWTH_RECORDS = PLACES };

int zone_for(uint64_t bytes) {
  if (bytes < 16 * KIB) return ZONE_TINY;
  if (bytes < 256 * KIB) return ZONE_SMALL;
  if (bytes < 4 * MIB) return ZONE_MEDIUM;
  return bytes < HUGE_BLOCK ? ZONE_LARGE : ZONE_HUGE;
}

uint64_t zone_page_bytes(int zone) { return zone >= ZONE_HUGE ? HUGE_PAGE : SLOT_BYTES; }

/* The shorter of the best idle range and the best one that is pending on the lane. */
static struct range *fit(struct arena *arena, struct lane *lane, int kind, uint64_t bytes) {
  struct range *own = lane ? range_of(bins_fit(&lane->backlog.bins[kind], bytes)) : NULL;
  if (own && range_bytes(own) == bytes) return own;
  struct range *idle = range_of(bins_fit(&arena->ranges.idle_bins[kind], bytes));
  return own && (!idle || range_bytes(own) <= range_bytes(idle)) ? own : idle;
}

static enum reach reach_for(int kind) { return kind == ON_HOST ? REACH_HOST : REACH_OWN; }

static bool share_bins(const struct range *a, const struct range *b) {
  return a->state == b->state && a->backlog == b->backlog && a->on_host == b->on_host;
}

/* The start of the shortest run of idle and own pending ranges that is long enough. Ranges under
 * different seqnos stay apart, so the bins do not show such runs. The search is bounded by a small
 * part of what the new pages would cost. */
static struct range *gather(struct lane *lane, int kind, uint64_t bytes) {
  const struct bins *bins = &lane->backlog.bins[kind];
  enum reach reach = reach_for(kind);
  uint64_t steps = 256 * (1 + bytes / SLOT_BYTES);
  struct range *best = NULL;
  uint64_t best_bytes = UINT64_MAX;
  for (struct bin_entry *entry = NULL; steps && (entry = bins_next(bins, entry)); steps--) {
    struct range *first = range_of(entry);
    struct range *last = first;
    /* Each run is measured once, from the first of its ranges that is in these bins. */
    while (range_is_within(first->before, lane, reach) && !share_bins(first->before, last))
      first = first->before;
    if (range_is_within(first->before, lane, reach)) continue;
    for (; steps > 1 && range_is_within(last->after, lane, reach); steps--) last = last->after;
    uint64_t length = range_end(last) - first->address;
    if (length < bytes || length >= best_bytes) continue;
    best = first;
    best_bytes = length;
  }
  return best;
}

static struct range *find_free(struct arena *arena, struct lane *lane, int kind, uint64_t bytes) {
  struct range *range = fit(arena, lane, kind, bytes);
  return range || !lane ? range : gather(lane, kind, bytes);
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
  if (gauge_read(&arena->pages.spare[PLACE_CARD]) < budget->settings.total / 200) return;
  uint64_t now = budget_now(budget);
  uint64_t gave_at = arena->ranges.zones[to].gave_at;
  if (gave_at && now - gave_at < budget->settings.idle) return;
  for (int zone = ZONE_HUGE; bytes && zone >= 0; zone--) {
    uint64_t released = zone == to ? 0 : release_idle(arena, zone, bytes, 0);
    if (released) arena->ranges.zones[zone].gave_at = now;
    bytes = minus(bytes, released);
  }
}

int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status) {
  struct budget *budget = arena->budget;
  uint64_t bytes = end - hole->address;
  if (status == STATUS_OK) status = budget->backend->grant(budget->device, hole->address, bytes);
  if (status != STATUS_OK && bytes)
    (void)unmap_range(arena, ranges_cut(&arena->ranges, hole, hole->address, bytes, NULL));
  return status;
}

struct growth {
  struct range *hole;
  uint64_t start; /* of the block: the free ranges just before the hole are used too */
  uint64_t bytes; /* of the new pages */
};

static bool plan_growth(struct arena *arena, const struct lane *lane, enum reach reach, int zone,
                        uint64_t bytes, struct growth *growth) {
  growth->hole =
      range_of(bins_fit(&arena->ranges.zones[zone].unmapped, round_up(bytes, SLOT_BYTES)));
  if (!growth->hole) return false;
  const struct range *first = growth->hole;
  while (growth->hole->address - first->address < bytes &&
         range_is_within(first->before, lane, reach))
    first = first->before;
  growth->start = first->address;
  growth->bytes = round_up(minus(first->address + bytes, growth->hole->address), SLOT_BYTES);
  return true;
}

/* Maps the pages, of which the last `on_host` bytes are spilled. On success `*first` is the free
 * range at which the block starts. */
static int grow(struct arena *arena, struct growth growth, uint64_t on_host, struct range **first) {
  struct ranges *ranges = &arena->ranges;
  struct range *hole = growth.hole;
  uint64_t end = hole->address;
  uint64_t parts[PLACES] = {growth.bytes - on_host, on_host};
  int status =
      pages_add(&arena->pages, &end, parts[PLACE_CARD], zone_page_bytes(hole->zone), PLACE_CARD);
  if (status == STATUS_OK) status = pages_add(&arena->pages, &end, on_host, HUGE_PAGE, PLACE_HOST);
  if (growth.bytes) status = finish_mapping(arena, hole, end, status);
  if (status != STATUS_OK) return status;
  budget_confirm(arena->budget, parts[PLACE_CARD]);
  *first = hole;
  for (int place = 0; place < PLACES; place++) {
    if (!parts[place]) continue;
    struct range *part = ranges_cut(ranges, hole, hole->address, parts[place], NULL);
    part->on_host = place == PLACE_HOST;
    *first = ranges_put(ranges, part, RANGE_IDLE);
    hole = (*first)->after;
  }
  while ((*first)->address > growth.start) *first = (*first)->before;
  return STATUS_OK;
}

static int grow_on_card(struct arena *arena, const struct request *request, int zone,
                        uint64_t bytes, struct range **first) {
  struct growth growth;
  if (!plan_growth(arena, request->lane, REACH_OWN, zone, bytes, &growth)) {
    /* The zone's addresses are cut up. The driver can serve the block once the card has room. */
    (void)release_idle(arena, zone, UINT64_MAX, 0);
    if (!plan_growth(arena, request->lane, REACH_OWN, zone, bytes, &growth))
      return budget_room(arena->budget, 0) < round_up(bytes, SLOT_BYTES) ? STATUS_FULL
                                                                         : STATUS_DECLINED;
  }
  move_pages(arena, zone, growth.bytes);
  if (!arena_reserve(arena, GROWTH_RECORDS)) return STATUS_DECLINED;
  uint64_t headroom = budget_headroom(arena->budget, request->effort);
  if ((headroom || growth.bytes >= LARGE_GROWTH) &&
      budget_room(arena->budget, headroom) < growth.bytes)
    return STATUS_FULL;
  return grow(arena, growth, 0, first);
}

static int cut_block(struct arena *arena, struct lane *lane, struct range *first, uint64_t bytes,
                     struct range **range) {
  if (!arena_reserve(arena, 1)) return STATUS_DECLINED;
  *range = ranges_cut(&arena->ranges, first, first->address, bytes, lane ? &lane->backlog : NULL);
  return STATUS_OK;
}

/* Another thread's stream is left to that thread, whose calls a record could have to wait for. */
static void collect_after_sealing(struct arena *arena, const void *thread) {
  if (gauge_read(&arena->unsealed)) {
    unlock(&arena->lock);
    arena_seal(arena, NULL, thread);
    lock(&arena->lock);
  }
  collect_all(arena);
}

int place(struct arena *arena, const struct request *request, uint64_t bytes,
          struct range **range) {
  struct lane *lane = request->lane;
  int zone = zone_for(bytes);
  struct range *first = fit(arena, lane, zone, bytes);
  if (!first) {
    arena_flush_quick_list(arena, lane);
    first = find_free(arena, lane, zone, bytes);
  }
  if (!first) {
    collect_after_sealing(arena, request->thread);
    first = find_free(arena, lane, zone, bytes);
  }
  if (!first) first = find_elsewhere(arena, lane, zone, bytes);
  if (!first && stitch_to_save(arena, request, bytes, range) == STATUS_OK) return STATUS_OK;
  int status = first ? STATUS_OK : grow_on_card(arena, request, zone, bytes, &first);
  return status == STATUS_OK ? cut_block(arena, lane, first, bytes, range) : status;
}

static int grow_onto_host(struct arena *arena, const struct lane *lane, uint64_t bytes,
                          struct range **first) {
  struct budget *budget = arena->budget;
  struct growth growth;
  int zone = zone_for(bytes);
  while (zone < ZONES && !plan_growth(arena, lane, REACH_HOST, zone, bytes, &growth)) zone++;
  if (zone == ZONES || !arena_reserve(arena, GROWTH_RECORDS)) return STATUS_FULL;
  uint64_t host_room = round_down(budget_spill_room(budget), SLOT_BYTES);
  uint64_t headroom = lesser(SPILL_HEADROOM, budget->settings.total / 32);
  uint64_t on_card = round_down(budget_room(budget, headroom), SLOT_BYTES);
  /* Better a card without headroom than a failure. */
  uint64_t on_host = lesser(minus(growth.bytes, on_card), host_room);
  if (growth.bytes - on_host > budget_room(budget, 0)) return STATUS_FULL;
  int status = grow(arena, growth, on_host, first);
  gauge_raise(&budget->peak_spilled, gauge_read(&budget->spilled));
  return status;
}

int place_spilled(struct arena *arena, const struct request *request, uint64_t bytes,
                  struct range **range) {
  struct range *first = find_free(arena, request->lane, ON_HOST, bytes);
  int status = first ? STATUS_OK : grow_onto_host(arena, request->lane, bytes, &first);
  if (status == STATUS_OK) status = cut_block(arena, request->lane, first, bytes, range);
  return status == STATUS_DECLINED ? STATUS_FULL : status;
}
