/* Most functions of pool.h. Each hands its call to the cache, the arena, the ledger or the
 * pager. */
#include "pool/front/private.h"

#include <stdlib.h>

struct pool *pool_create(const struct backend *backend, void *device,
                         struct pool_settings settings) {
  struct pool *pool = aligned_alloc(_Alignof(struct pool), sizeof *pool);
  if (!pool) return NULL;
  pool->retired_at_tick = pool->spilled_at = pool->loan_count = 0;
  list_init(&pool->loans);
  pool->stopping = pool->has_plain_in_arena = false;
  budget_init(&pool->budget, backend, device, settings);
  allowance_init(&pool->allowance, &pool->budget);
  cache_init(&pool->cache, &pool->budget);
  ledger_init(&pool->ledger, &pool->cache);
  if (!arena_init(&pool->arena, &pool->budget)) {
    free(pool);
    return NULL;
  }
  pager_init(&pool->pager, &pool->arena.pages);
  if (settings.fits) pool_start_paging(pool);
  if (!pool->pager.follows) pool->budget.unmaps = false;
  return pool;
}

void pool_destroy(struct pool *pool) {
  pager_destroy(&pool->pager);
  cache_destroy(&pool->cache);
  arena_destroy(&pool->arena);
  ledger_destroy(&pool->ledger);
  free(pool);
}

const struct pool_settings *pool_settings(const struct pool *pool) {
  return &pool->budget.settings;
}

bool pool_in_arena(const struct pool *pool, uint64_t address) {
  return arena_contains(&pool->arena, address);
}

bool pool_has_plain_in_arena(const struct pool *pool) { return pool->has_plain_in_arena; }

bool pool_uses_arena(const struct pool *pool) { return gauge_read(&pool->arena.bytes); }

void pool_forget_event(struct pool *pool, const void *event) {
  arena_forget_event(&pool->arena, event);
}

/* A plain block comes from the arena only to spill, or so that it can move. */
static int take_block(struct pool *pool, struct request *request, uint64_t *address) {
  if (request->lane) return arena_allocate(&pool->arena, request, NULL, address);
  if (!request->may_move) {
    int status = cache_allocate(&pool->cache, request, address);
    if (status != STATUS_FULL || request->effort != EFFORT_SPILL) return status;
  }
  pool->has_plain_in_arena = true;
  int status = arena_allocate(&pool->arena, request, request->cache->context, address);
  return status == STATUS_OK || (status == STATUS_DECLINED && request->may_move) ? status
                                                                                 : STATUS_FULL;
}

static enum region_kind region_kind_at(const struct pool *pool, uint64_t address) {
  return pool_in_arena(pool, address) ? REGION_BLOCK : REGION_FIXED;
}

/* The driver's blocks matter to the pager only for the pointers that they may hold. */
static bool pager_follows(const struct pool *pool, uint64_t address) {
  return pool->pager.follows && (pool->budget.settings.unmaps || pool_in_arena(pool, address));
}

static void add_block(struct pool *pool, struct span block, void *context) {
  if (block.bytes && pager_follows(pool, block.address))
    pager_add_block(&pool->pager, region_kind_at(pool, block.address), block, context);
}

int pool_allocate(struct pool *pool, struct request *request, uint64_t *address) {
  int status = take_block(pool, request, address);
  if (status == STATUS_OK && pool->pager.follows)
    add_block(pool, (struct span){*address, request->bytes},
              request->lane ? NULL : request->cache->context);
  return status;
}

static int free_block(struct pool *pool, const struct free_request *request, uint64_t address,
                      struct block_info *info) {
  return pool_in_arena(pool, address) ? arena_free(&pool->arena, request, address, info)
                                      : pool_free_cached(pool, request, address, info);
}

/* The pager must stop searching a block of the driver's for pointers before that is freed. A block
 * of the arena must keep its contents if the free fails, and another thread may have its address as
 * soon as the free succeeds. So the pager is told both before and after. */
int pool_free(struct pool *pool, const struct free_request *request, uint64_t address,
              struct block_info *info) {
  if (!pager_follows(pool, address)) return free_block(pool, request, address, info);
  bool may_be_lent = !request->lane && pool_in_arena(pool, address);
  int status = may_be_lent ? pool_keep_if_lent(pool, address, info) : STATUS_DECLINED;
  if (status != STATUS_DECLINED) return status;
  struct ending ending = pager_begin_free(&pool->pager, region_kind_at(pool, address), address);
  status = free_block(pool, request, address, info);
  pager_end_free(&pool->pager, ending, status == STATUS_OK);
  return status;
}

int pool_describe(struct pool *pool, uint64_t address, struct block_info *info) {
  if (pool_in_arena(pool, address)) return arena_describe(&pool->arena, address, info);
  uint64_t start = pool->budget.backend->block_start(pool->budget.device, address);
  int status = cache_describe(&pool->cache, start, info);
  return status == STATUS_OK && address - start >= info->bytes ? STATUS_INVALID : status;
}

void pool_mark(struct pool *pool, uint64_t address, bool marked) {
  arena_mark(&pool->arena, address, marked);
}

void pool_note_export(struct pool *pool, uint64_t address) {
  struct block_info block;
  if (!pool_in_arena(pool, address))
    cache_mark_exported(&pool->cache, address);
  else if (arena_describe(&pool->arena, address, &block) == STATUS_OK)
    pool_pin(pool, (struct span){block.address, block.bytes});
}

int pool_regrant(struct pool *pool) { return arena_regrant(&pool->arena); }

int pool_forward(struct pool *pool, struct forwarded *allocation, driver_allocator *allocate,
                 const void *arguments) {
  allocation->charged = lesser(allocation->charged, pool->budget.settings.total);
  bool shares_page = allocation->cache && is_small(allocation->charged);
  uint64_t charge = shares_page ? 0 : allocation->charged;
  if (budget_is_overdrawn(&pool->budget) || !budget_charge(&pool->budget, charge, 0))
    return STATUS_FULL;
  int status = allocate(arguments, allocation);
  if (status == STATUS_OK && shares_page) status = cache_add_forwarded(&pool->cache, allocation);
  if (status != STATUS_OK) {
    budget_refund(&pool->budget, charge);
    return status;
  }
  budget_confirm(&pool->budget, charge);
  if (allocation->kind != FORWARDED_PAGE) {
    /* A page of idle blocks would count as free with an unrecorded block on it. */
    bool is_recorded = ledger_add(&pool->ledger, allocation);
    if (!is_recorded && shares_page) (void)cache_release(&pool->cache, UINT64_MAX, 0);
    if (!is_recorded) (void)pool_keep_mapped(pool);
    if (is_recorded && allocation->kind == FORWARDED_BLOCK)
      add_block(pool, (struct span){allocation->key, allocation->bytes}, allocation->context);
    return STATUS_OK;
  }
  lock(&pool->arena.lock);
  pages_adopt(&pool->arena.pages, allocation);
  unlock(&pool->arena.lock);
  return STATUS_OK;
}

struct forwarded *pool_take_forwarded(struct pool *pool, enum forwarded_kind kind, uint64_t key) {
  struct forwarded *allocation = ledger_take(&pool->ledger, kind, key);
  if (allocation && kind == FORWARDED_BLOCK && pager_follows(pool, key))
    allocation->ending = pager_begin_free(&pool->pager, REGION_FIXED, key);
  return allocation;
}

void pool_end_forwarded(struct pool *pool, struct forwarded *allocation, bool freed) {
  if (allocation->ending.serial) pager_end_free(&pool->pager, allocation->ending, freed);
  allocation->ending = (struct ending){0};
  ledger_end(&pool->ledger, allocation, freed);
}

struct context_cache *pool_add_context_cache(struct pool *pool, void *context) {
  return cache_add_context(&pool->cache, context);
}

void pool_close_context(struct pool *pool, const void *context) {
  if (pool->pager.follows) pager_close_context(&pool->pager, context);
  arena_close_context(&pool->arena, context);
  ledger_close_context(&pool->ledger, context);
  cache_close_context(&pool->cache, context);
}

int pool_open_lane(struct pool *pool, uint64_t id, struct queue queue, struct lane_traits traits,
                   const void *thread, struct lane **lane) {
  return arena_open_lane(&pool->arena, id, queue, traits, thread, lane);
}

struct lane *pool_find_lane(struct pool *pool, uint64_t id, const void *stream) {
  return arena_find_lane(&pool->arena, id, NULL, stream);
}

void pool_close_thread(struct pool *pool, const void *thread, const void *stream) {
  for (struct lane *lane = NULL; (lane = arena_find_lane(&pool->arena, 0, thread, stream));)
    if (lane_close(lane, false) != STATUS_OK) return;
}

bool pool_has_unsealed(const struct pool *pool) { return atomic_load(&pool->arena.unsealed); }

void pool_seal(struct pool *pool, const void *stream) {
  if (pool_has_unsealed(pool)) arena_seal(&pool->arena, stream);
}

struct account *pool_add_account(struct pool *pool, void *owner) {
  return arena_add_account(&pool->arena, owner);
}

struct totals pool_totals(struct pool *pool) {
  const struct budget *budget = &pool->budget;
  struct totals totals = {0};
  cache_count(&pool->cache, &totals);
  arena_count(&pool->arena, &totals);
  ledger_count(&pool->ledger, &totals);
  totals.held = lesser(gauge_read(&budget->held), budget->settings.total);
  totals.peak_held = gauge_read(&budget->peak_held);
  totals.moved = gauge_read(&pool->pager.moved);
  totals.paused_ns = gauge_read(&pool->pager.paused_ns);
  totals.spilled = gauge_read(&budget->spilled);
  totals.empty = minus(gauge_read(&budget->off_card), gauge_read(&budget->spilled));
  totals.peak_spilled = gauge_read(&budget->peak_spilled);
  return totals;
}

struct obtainable pool_obtainable(struct pool *pool) {
  const struct budget *budget = &pool->budget;
  uint64_t pages =
      minus(arena_obtainable(&pool->arena), budget->unmaps ? gauge_read(&budget->off_card) : 0);
  uint64_t idle = cache_obtainable(&pool->cache) + pages +
                  gauge_read(&pool->arena.pages.frames.spare_bytes[PLACE_CARD]);
  uint64_t used = minus(gauge_read(&budget->held), idle) + gauge_read(&budget->forwarded);
  /* The driver gives whole pages, and a block of the reported size must fit. */
  return (struct obtainable){idle, round_down(minus(budget->settings.limit, used), SLOT_BYTES)};
}

void pool_count_tags(struct pool *pool, uint64_t live[BLOCK_TAGS]) {
  cache_count_tags(&pool->cache, live);
  arena_count_tags(&pool->arena, live);
  ledger_count_tags(&pool->ledger, live);
}

uint64_t pool_returned(const struct pool *pool) { return gauge_read(&pool->budget.returned); }
uint64_t pool_card_room(struct pool *pool) { return budget_card_room(&pool->budget); }
bool pool_is_crowded(const struct pool *pool) { return budget_is_crowded(&pool->budget); }
