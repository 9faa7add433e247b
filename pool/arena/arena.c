#include "pool/arena/private.h"

#include <stdlib.h>

void arena_init(struct arena *arena, struct budget *budget, uint64_t idle_period) {
  *arena = (struct arena){.budget = budget, .idle_period = idle_period};
  lock_init(&arena->lock);
  ranges_init(&arena->ranges);
  pages_init(&arena->pages, budget);
}

void arena_destroy(struct arena *arena) {
  for (struct lane *lane = NULL; (lane = arena->lanes);) {
    arena->lanes = lane->next;
    fences_detach(&lane->backlog.fences);
    free(lane);
  }
  index_destroy(&arena->blocks);
  index_destroy(&arena->open_lanes);
  ranges_destroy(&arena->ranges);
  pages_destroy(&arena->pages);
}

/* Each zone could hold the whole card. The zones of long blocks have more, because live blocks cut
 * the addresses up and because borrowed pages have two addresses for a while. */
static bool reserve_addresses(struct arena *arena) {
  const struct budget *budget = arena->budget;
  uint64_t card = round_up(budget->total, GIB);
  uint64_t spill = budget->spill_limit ? 3 * (card + round_up(budget->spill_limit, GIB)) : GIB;
  uint64_t lengths[ZONES] = {2 * card, 2 * card, 2 * card, 4 * card, 4 * card, spill};
  uint64_t bytes = 0;
  for (int zone = 0; zone < ZONES; zone++) bytes += lengths[zone];
  if (!arena->base && budget->backend->reserve(budget->device, bytes, &arena->base) != STATUS_OK)
    return false;
  if (!pages_cover(&arena->pages, arena->base, bytes) ||
      !ranges_cover(&arena->ranges, arena->base, lengths))
    return false;
  atomic_store_explicit(&arena->bytes, bytes, memory_order_release);
  return true;
}

static int find_range(struct arena *arena, const struct order *order, struct range **range) {
  uint64_t bytes = round_up(order->bytes, BLOCK_ALIGNMENT);
  int status = STATUS_FULL;
  if (order->lane && bytes <= arena->budget->total) {
    status = place(arena, order, bytes, range);
    if (status == STATUS_FULL && order->effort >= EFFORT_BORROW)
      status = borrow(arena, order, bytes, range);
  }
  if (status == STATUS_FULL && order->effort == EFFORT_SPILL)
    status = place_spilled(arena, order, bytes, range);
  return status;
}

static void issue(struct arena *arena, const struct order *order, struct range *range) {
  range->requested = order->bytes;
  range->tenant = order->tenant;
  range_renew(range, order->tag);
  index_put(&arena->blocks, range->address, range);
  if (range->zone != ZONE_SPILL) pages_pin(&arena->pages, range->address, range_bytes(range));
  arena->live += order->bytes;
  arena->allocations++;
  if (order->rescued && range->backlog && order->bytes > arena->longest_freed)
    *order->rescued = budget_last_room(arena->budget) < order->bytes;
  tenant_count(arena, order);
  if (order->lane) {
    atomic_store_explicit(&order->lane->thread, order->thread, memory_order_relaxed);
    atomic_store_explicit(lane_issued(order->lane, range->address), range, memory_order_release);
  }
  atomic_store_explicit(&range->key, range->address, memory_order_release);
}

int arena_allocate(struct arena *arena, const struct order *order, uint64_t *address) {
  if (order->lane) {
    uint64_t shelved = lane_reissue(order->lane, order->tenant, order->bytes, order->tag);
    if (shelved) {
      *address = shelved;
      return STATUS_OK;
    }
  }
  if (order->bytes > plus(arena->budget->total, arena->budget->spill_limit)) return STATUS_FULL;

  int status = STATUS_DECLINED;
  struct range *range = NULL;
  lock(&arena->lock);
  if ((gauge_read(&arena->bytes) || reserve_addresses(arena)) && index_reserve(&arena->blocks))
    status = find_range(arena, order, &range);
  if (status == STATUS_OK) {
    *address = range->address;
    issue(arena, order, range);
  }
  unlock(&arena->lock);
  return status;
}

void arena_put(struct arena *arena, struct range *range) {
  (void)index_remove(&arena->blocks, range->address);
  range->tenant->used -= range->requested;
  arena->live -= range->requested;
  arena->longest_freed = greater(arena->longest_freed, range->requested);
  if (range->zone != ZONE_SPILL) pages_unpin(&arena->pages, range->address, range_bytes(range));
  if (range->backlog && !fences_have_retired(&range->backlog->fences, range->ticket)) {
    (void)ranges_put(&arena->ranges, range, RANGE_PENDING);
    return;
  }
  gauge_add(&arena->freed, range_bytes(range));
  if (ranges_put(&arena->ranges, range, RANGE_IDLE)->zone == ZONE_SPILL)
    (void)release_zone(arena, ZONE_SPILL, UINT64_MAX, 0);
}

static void put_all(struct arena *arena, struct range *const *ranges) {
  for (; *ranges; ranges++) arena_put(arena, *ranges);
}

void arena_empty_shelf(struct arena *arena, struct lane *lane) {
  if (!gauge_read(&lane->shelf_bytes)) return;
  struct range *evicted[SHELF_PLACES + 1];
  lane_unshelve(lane, evicted);
  put_all(arena, evicted);
}

void arena_empty_shelves(struct arena *arena) {
  for (struct lane *lane = arena->lanes; lane; lane = lane->next) arena_empty_shelf(arena, lane);
}

static bool claim(struct range *range, uint64_t address) {
  return range && atomic_load_explicit(&range->key, memory_order_relaxed) == address &&
         atomic_compare_exchange_strong(&range->key, &address, 0);
}

static struct block_facts facts_of(const struct range *range) {
  return (struct block_facts){.address = range->address,
                              .bytes = range->requested,
                              .serial = range->serial,
                              .tenant = range->tenant,
                              .tag = range->tag,
                              .marked = range->marked};
}

/* Puts a claimed block behind the ticket, and describes it. True if the shelf is the place for it:
 * only a thread that allocates on the lane will come back for it. */
static bool set_fence(struct range *range, struct lane *lane, uint64_t ticket, const void *thread,
                      struct block_facts *facts) {
  *facts = facts_of(range);
  if (!lane) return false;
  range->backlog = &lane->backlog;
  range->ticket = ticket;
  return range->requested <= SHELF_BLOCK_MAX && range->zone != ZONE_SPILL &&
         atomic_load_explicit(&lane->thread, memory_order_relaxed) == thread;
}

int arena_free(struct arena *arena, struct lane *lane, const void *thread, uint64_t address,
               struct block_facts *facts) {
  uint64_t ticket = 0;
  struct range *range = NULL;
  bool shelve = false;
  if (lane) {
    if (!lane->eager) ticket = fences_ticket(&lane->backlog.fences);
    int status = ticket ? STATUS_OK : fences_record(&lane->backlog.fences, 0, &ticket);
    if (status != STATUS_OK) return status;
    range = atomic_load_explicit(lane_issued(lane, address), memory_order_acquire);
    if (!claim(range, address)) range = NULL;
    shelve = range && set_fence(range, lane, ticket, thread, facts);
    if (shelve && lane_shelve(lane, range, NULL)) return STATUS_OK;
  }

  lock(&arena->lock);
  if (!range) {
    range = index_get(&arena->blocks, address);
    if (!claim(range, address)) range = NULL;
    shelve = range && set_fence(range, lane, ticket, thread, facts);
  }
  if (shelve) {
    struct range *evicted[SHELF_PLACES + 1];
    (void)lane_shelve(lane, range, evicted);
    put_all(arena, evicted);
  } else if (range) {
    arena->frees++;
    arena_put(arena, range);
  }
  unlock(&arena->lock);
  return range ? STATUS_OK : STATUS_INVALID;
}

static bool is_live(const struct range *range) {
  return atomic_load_explicit(&range->key, memory_order_acquire) != 0;
}

static struct range *live_block_at(struct arena *arena, uint64_t address) {
  struct range *range = index_get(&arena->blocks, address);
  if (!range && pages_slot(&arena->pages, address)->page)
    range = ranges_find(&arena->ranges, address);
  return range && is_live(range) && address - range->address < range->requested ? range : NULL;
}

int arena_describe(struct arena *arena, uint64_t address, _Atomic uint64_t *serials,
                   struct block_facts *facts) {
  lock(&arena->lock);
  struct range *range = live_block_at(arena, address);
  if (range) {
    uint64_t serial = range->serial;
    range->serial = block_serial(&serial, serials);
    *facts = facts_of(range);
  }
  unlock(&arena->lock);
  return range ? STATUS_OK : STATUS_INVALID;
}

void arena_mark(struct arena *arena, uint64_t address, bool marked) {
  lock(&arena->lock);
  struct range *range = live_block_at(arena, address);
  if (range) range->marked = marked;
  unlock(&arena->lock);
}

void arena_count(struct arena *arena, struct totals *totals) {
  lock(&arena->lock);
  arena_empty_shelves(arena);
  totals->live += arena->live;
  totals->idle += gauge_read(&arena->ranges.idle);
  totals->reclaimable += gauge_read(&arena->pages.spare);
  totals->allocations += arena->allocations;
  totals->frees += arena->frees;
  for (struct lane *lane = arena->lanes; lane; lane = lane->next) {
    totals->pending += lane->backlog.bytes;
    totals->forwarded += gauge_read(&lane->backlog.fences.forwarded);
    totals->allocations += gauge_read(&lane->allocations);
    totals->frees += gauge_read(&lane->frees);
  }
  unlock(&arena->lock);
}

static bool add_to_tag(void *value, void *live) {
  const struct range *range = value;
  uint8_t tag = atomic_load_explicit(&range->tag, memory_order_relaxed);
  if (is_live(range)) ((uint64_t *)live)[tag] += range->requested;
  return false;
}

void arena_count_tags(struct arena *arena, uint64_t live[BLOCK_TAGS]) {
  lock(&arena->lock);
  index_sweep(&arena->blocks, add_to_tag, live);
  unlock(&arena->lock);
}
