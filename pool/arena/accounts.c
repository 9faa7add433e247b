/* What each tenant uses of the arena, and what it asks the arena to keep. */
#include "pool/arena/private.h"

void arena_add_tenant(struct arena *arena, struct tenant *tenant) {
  lock(&arena->lock);
  tenant->next = arena->tenants;
  arena->tenants = tenant;
  unlock(&arena->lock);
}

/* Busy threads could empty each other's shelves for ever. This many times in one tick is enough. */
enum { INTRUSIONS_MAX = 1024 };

static bool may_intrude(struct arena *arena) {
  uint32_t time = arena->budget->time;
  if (arena->intruded_at != time) arena->intrusions = 0;
  arena->intruded_at = time;
  return arena->intrusions++ < INTRUSIONS_MAX;
}

/* `used` includes the shelves and never passes a mark, so a block from a shelf cannot raise one.
 * Before a mark is raised, the shelves are emptied to keep it exact. */
void tenant_count(struct arena *arena, const struct order *order) {
  struct tenant *tenant = order->tenant;
  tenant->used += order->bytes;
  if (tenant->used <= lesser(tenant->high[MARK_USED], tenant->high[MARK_RESERVED])) return;
  for (struct lane *lane = arena->lanes; lane; lane = lane->next)
    if (gauge_read(&lane->shelf_bytes) && (lane->thread == order->thread || may_intrude(arena)))
      arena_empty_shelf(arena, lane);
  for (int mark = 0; mark < MARKS; mark++)
    tenant->high[mark] = greater(tenant->high[mark], tenant->used);
}

uint64_t arena_tenant_used(struct arena *arena, struct tenant *tenant, uint64_t high[MARKS]) {
  lock(&arena->lock);
  arena_empty_shelves(arena);
  uint64_t used = tenant->used;
  for (int mark = 0; high && mark < MARKS; mark++) high[mark] = tenant->high[mark];
  unlock(&arena->lock);
  return used;
}

void arena_reset_mark(struct arena *arena, struct tenant *tenant, int mark) {
  lock(&arena->lock);
  arena_empty_shelves(arena);
  tenant->high[mark] = tenant->used;
  unlock(&arena->lock);
}

/* Spilled blocks are the only ones that are freed like this, so only their zone is searched. */
void arena_empty_tenant(struct arena *arena, struct tenant *tenant) {
  lock(&arena->lock);
  for (struct range *range = arena->ranges.zones[ZONE_SPILL].first; range && tenant->used;) {
    uint64_t address = range->address;
    if (range->state == RANGE_TAKEN && range->tenant == tenant && atomic_exchange(&range->key, 0)) {
      arena->frees++;
      arena_put(arena, range);
      range = ranges_find(&arena->ranges, address);
    }
    range = range->after;
  }
  unlock(&arena->lock);
}

uint64_t arena_kept(struct arena *arena) {
  uint64_t kept = 0;
  lock(&arena->lock);
  for (const struct tenant *tenant = arena->tenants; tenant; tenant = tenant->next)
    kept = plus(kept, minus(gauge_read(&tenant->threshold), tenant->used));
  unlock(&arena->lock);
  return kept;
}
