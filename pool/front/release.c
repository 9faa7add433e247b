/* How much of the pool's memory may stay idle, and for how long. */
#include "pool/front/private.h"

/* On a nearly full card, even memory that a threshold asks for goes until this much is free. */
#define LAST_ROOM (256 * MIB)

void pool_collect(struct pool *pool) {
  cache_collect(&pool->cache);
  arena_collect(&pool->arena);
}

static uint64_t release_in_batches(struct pool *pool, uint64_t bytes, uint32_t age, bool needed) {
  uint64_t released = 0;
  for (uint64_t batch = 1; batch && released < bytes && (needed || !pool->stopping);
       released += batch)
    batch = arena_release(&pool->arena, bytes - released, age, needed);
  return released;
}

/* For memory that no request is waiting for. */
static uint64_t release_pages(struct pool *pool, uint64_t bytes, uint32_t age) {
  return release_in_batches(pool, bytes, age, false);
}

uint64_t pool_release(struct pool *pool, uint64_t bytes) {
  uint64_t released = cache_release(&pool->cache, bytes, 0);
  if (released < bytes) released += pager_release_frames(&pool->pager, 0);
  released += release_pages(pool, minus(bytes, released), 0); /* guard pages go last */
  return released + release_in_batches(pool, minus(bytes, released), 0, true);
}

void pool_release_host_pages(struct pool *pool) { pager_release_host(&pool->pager, 0); }

int pool_compact(struct pool *pool, uint64_t room, uint64_t deadline) {
  struct budget *budget = &pool->budget;
  /* Where pages can go away, the idle parts leave with them. */
  if (!pages_stranded(&pool->arena.pages) || budget->unmaps) return STATUS_DECLINED;
  int status = budget->backend->pause(budget->device, deadline);
  if (status != STATUS_OK) return status;
  pool_collect(pool);
  (void)pool_release(pool, UINT64_MAX);
  arena_compact(&pool->arena,
                minus(room, budget_room(budget, budget_headroom(budget, EFFORT_PLAIN))));
  budget->backend->resume(budget->device);
  return STATUS_OK;
}

/* An upper bound: spare pages may be pending, and idle ranges may share a page with a block. */
static uint64_t idle_pages(const struct pool *pool) {
  return lesser(gauge_read(&pool->arena.pages.spare[PLACE_CARD]),
                gauge_read(&pool->arena.ranges.idle[PLACE_CARD]));
}

static uint64_t cached_blocks(const struct pool *pool) {
  return gauge_read(&pool->cache.idle) + gauge_read(&pool->cache.pending);
}

/* Idle pages beyond what the program's mempools ask to keep. */
static uint64_t unasked_pages(struct pool *pool) {
  uint64_t idle = idle_pages(pool);
  return idle ? minus(idle, arena_kept(&pool->arena)) : 0;
}

uint64_t pool_trim_arena(struct pool *pool, uint64_t keep) {
  arena_collect(&pool->arena);
  return release_pages(pool, keep ? minus(idle_pages(pool), keep) : UINT64_MAX, 0);
}

void pool_trim_to_thresholds(struct pool *pool) {
  (void)pool_trim_arena(pool, arena_kept(&pool->arena));
}

static bool is_paging(const struct pool *pool) {
  return pool->budget.unmaps && gauge_read(&pool->budget.off_card);
}

static void enforce_allowance(struct pool *pool, uint64_t allowed) {
  /* A few small blocks can hold many of the driver's pages. */
  uint64_t blocks = greater(gauge_read(&pool->cache.idle), cache_idle_room(&pool->cache));
  allowance_note_idle(&pool->allowance, blocks + idle_pages(pool));
  if (blocks + idle_pages(pool) <= allowed) return;
  /* While pages are away, the frames of idle ones serve them, and the plan counts on their return.
   */
  uint64_t pages = is_paging(pool) ? 0 : unasked_pages(pool);
  uint64_t excess = minus(blocks + pages, allowed);
  if (!excess) return;
  /* On a nearly full card the allowance is meant only for a busy loop's small blocks, so once it is
   * passed, everything goes. */
  if (budget_is_crowded(&pool->budget)) excess = blocks + pages;
  /* The store that has more gives first. */
  uint64_t released = pages > blocks ? release_pages(pool, lesser(excess, pages), 0) : 0;
  released += cache_release(&pool->cache, minus(excess, released), 0);
  if (pages <= blocks) released += release_pages(pool, lesser(minus(excess, released), pages), 0);
  if (released) allowance_note_given(&pool->allowance, released);
}

int pool_free_cached(struct pool *pool, const struct free_request *request, uint64_t address,
                     struct block_info *info) {
  uint64_t allowed = allowance_bytes(&pool->allowance);
  struct free_options how = {request->stream, request->postpone, allowed, 0};
  /* On a nearly full card, a block is cached only if it fits beside the idle ones: giving those
   * back for it would cost more than reuse could save. */
  if (budget_is_crowded(&pool->budget)) how.keep = minus(allowed, gauge_read(&pool->cache.idle));
  int status = cache_free(&pool->cache, address, &how, info);
  if (status != STATUS_OK) return status;
  if (how.too_long) allowance_note_given(&pool->allowance, how.too_long);
  if (how.stream) return STATUS_OK;
  if (how.postpone && cached_blocks(pool) + idle_pages(pool) > allowed) cache_collect(&pool->cache);
  enforce_allowance(pool, allowed);
  return STATUS_OK;
}

bool pool_has_surplus(struct pool *pool) {
  if (!pool->arena.host_has_waited) pool->arena.host_has_waited = true;
  if (gauge_read(&pool->arena.pages.spare[PLACE_HOST])) return true;
  uint64_t pages = gauge_read(&pool->arena.pages.spare[PLACE_CARD]);
  uint64_t blocks = cached_blocks(pool);
  if (!pages && !gauge_read(&pool->cache.pending)) return false;
  uint64_t allowed = allowance_bytes(&pool->allowance);
  allowance_note_idle(&pool->allowance, pages + blocks);
  return pages + blocks > allowed && minus(pages, arena_kept(&pool->arena)) + blocks > allowed;
}

void pool_shed(struct pool *pool) {
  pool_collect(pool);
  enforce_allowance(pool, allowance_bytes(&pool->allowance));
}

uint64_t pool_tick_interval(uint64_t idle) {
  return greater(5 * MILLISECOND, lesser(idle / 8, 100 * MILLISECOND));
}

static void release_old(struct pool *pool) {
  uint64_t idle = pool->budget.settings.idle;
  /* The time of a free is the tick before it. Ages wrap after 49 days. */
  uint64_t age = plus(idle, idle ? pool_tick_interval(idle) : 0) / MILLISECOND;
  if (age > INT32_MAX) return;
  (void)cache_release(&pool->cache, UINT64_MAX, (uint32_t)age);
  if (!pool->stopping) {
    (void)pager_release_frames(&pool->pager, (uint32_t)age);
    pager_release_host(&pool->pager, (uint32_t)greater(age, 1));
  }
  (void)release_pages(pool, unasked_pages(pool), (uint32_t)age);
}

void pool_tick(struct pool *pool) {
  struct budget *budget = &pool->budget;
  uint64_t now = budget_now(budget);
  budget->time = (uint32_t)(now / MILLISECOND);
  pool_collect(pool);
  uint64_t retired = gauge_read(&pool->cache.retired);
  bool newly_idle = atomic_exchange(&pool->retired_at_tick, retired) != retired;
  allowance_tick(&pool->allowance, now);
  release_old(pool);
  if (pool->pager.follows) pager_tick(&pool->pager);
  if (gauge_read(&budget->off_card)) (void)budget_card_room(budget);
  if (!budget_is_crowded(budget) && !gauge_read(&pool->cache.idle) && !idle_pages(pool)) return;

  uint64_t room = budget_card_room(budget);
  /* A free that did not wait had no moment of its own to give back what it should. */
  if (budget_is_crowded(budget) || newly_idle)
    enforce_allowance(pool, allowance_bytes(&pool->allowance));
  uint64_t last_room = lesser(LAST_ROOM, budget->settings.total / 64);
  if (room < last_room && idle_pages(pool) > SLOT_BYTES && !is_paging(pool))
    (void)release_pages(pool, minus(last_room, gauge_read(&budget->room)), 0);
}

void pool_stop(struct pool *pool) { pool->stopping = true; }
