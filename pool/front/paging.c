/* The pool's interface to the pager, and to the pager's records of tensors. */
#include "pool/front/private.h"

static void add_block(struct span span, void *context, void *pager) {
  (void)region_add(pager, REGION_BLOCK, span, context);
}

void pool_start_paging(struct pool *pool) {
  struct pager *pager = &pool->pager;
  if (pager->follows) return;
  lock(&pool->arena.lock);
  bool has_started = !pager->follows && pager_start(pager);
  if (has_started) {
    pager_lock(pager);
    arena_visit_blocks(&pool->arena, add_block, pager);
    pager_unlock(pager);
  }
  unlock(&pool->arena.lock);
  if (has_started) pool->budget.backend->paging_began(pool->budget.device);
}

bool pool_follows_work(const struct pool *pool) { return pool->pager.follows; }

bool pool_has_page_at(const struct pool *pool, uint64_t address) {
  return pages_at(pool->pager.pages, address);
}

bool pool_may_page(const struct pool *pool, uint64_t address) {
  const struct pager *pager = &pool->pager;
  return pool_has_page_at(pool, address) ||
         (pager->follows && page_table_leaf(&pager->regions.blocks, address));
}

int pool_begin_work(struct pool *pool, const struct work *work, struct reach *reach) {
  return pager_begin_work(&pool->pager, work, reach);
}

void pool_end_work(struct pool *pool, struct reach *reach) { pager_end_work(&pool->pager, reach); }

int pool_await_work(struct pool *pool, uint64_t deadline) {
  bool has_heard_all = pool->budget.settings.fits && pool->pager.follows;
  return has_heard_all ? tracks_await(&pool->pager.tracks, deadline) : STATUS_DECLINED;
}

void pool_seal_work(struct pool *pool, uint64_t stream_id, bool ends) {
  if (pool->pager.follows) tracks_seal_stream(&pool->pager.tracks, stream_id, ends);
}

int pool_keep_mapped(struct pool *pool) {
  bool is_done = !pager_unmaps(&pool->pager) && !pool_has_pages_away(pool);
  return is_done ? STATUS_OK : pager_keep_mapped(&pool->pager);
}

bool pool_has_pages_away(const struct pool *pool) { return gauge_read(&pool->pager.away_count); }

bool pool_evict(struct pool *pool, uint64_t room) {
  if (!pool->pager.follows) return false;
  (void)pool_card_room(pool);
  pager_lock(&pool->pager);
  if (room > budget_sampled_room(&pool->budget)) pager_note_shortage(&pool->pager);
  bool has_gained = pager_evict(&pool->pager, lesser(room, pool->budget.settings.total));
  pager_unlock(&pool->pager);
  return has_gained;
}

/* Under `fits`, a first attempt may spill once some page has no frame on the card. If pages must
 * stay mapped, that holds only for 1 s after a ladder last spilled. */
enum effort pool_first_effort(const struct pool *pool) {
  const struct budget *budget = &pool->budget;
  bool is_spilling =
      budget->settings.fits && gauge_read(&budget->off_card) &&
      (budget->unmaps || budget_now(budget) - gauge_read(&pool->spilled_at) < 1000 * MILLISECOND);
  return is_spilling ? EFFORT_SPILL : EFFORT_PLAIN;
}

struct traffic pool_traffic(struct pool *pool) {
  pager_lock(&pool->pager);
  struct traffic traffic = accounts_read(&pool->pager);
  pager_unlock(&pool->pager);
  return traffic;
}

void pool_collect_waits(struct pool *pool) { costs_collect(&pool->pager); }

uint64_t pool_move(struct pool *pool) { return pager_move(&pool->pager); }
void pool_rest_mover(struct pool *pool, uint64_t ns) { pager_rest(&pool->pager, ns); }

void pool_suspend_mover(struct pool *pool) {
  lock(&pool->arena.pages.map_lock);
  pool->pager.suspensions++;
  pager_quiesce(&pool->pager, NULL);
  unlock(&pool->arena.pages.map_lock);
}

void pool_resume_mover(struct pool *pool) {
  lock(&pool->arena.pages.map_lock);
  pool->pager.suspensions--;
  unlock(&pool->arena.pages.map_lock);
  if (pool->pager.has_mover) pager_call_mover(&pool->pager);
}

bool pool_add_tensor(struct pool *pool, struct span tensor) {
  pager_lock(&pool->pager);
  bool is_added = region_add(&pool->pager, REGION_TENSOR, tensor, NULL);
  pager_unlock(&pool->pager);
  return is_added;
}

void pool_end_tensor(struct pool *pool, uint64_t address) {
  pager_lock(&pool->pager);
  struct region *tensor = regions_last_in(&pool->pager.regions, true, (struct span){address, 1});
  if (tensor && tensor->span.address == address && !tensor->is_freed)
    region_free_tensor(&pool->pager, tensor);
  pager_unlock(&pool->pager);
}

uint64_t pool_tensor_bytes(const struct pool *pool) {
  return gauge_read(&pool->pager.regions.tensor_bytes);
}

void pool_visit_tensors(struct pool *pool, void (*visit)(struct span, void *), void *argument) {
  pager_lock(&pool->pager);
  LIST_EACH (link, &pool->pager.regions.live) {
    const struct region *region = OWNER(link, struct region, member);
    if (region->kind == REGION_TENSOR) visit(region->span, argument);
  }
  pager_unlock(&pool->pager);
}

void pool_forget_tensors(struct pool *pool) {
  pager_lock(&pool->pager);
  regions_forget_tensors(&pool->pager);
  pager_unlock(&pool->pager);
}
