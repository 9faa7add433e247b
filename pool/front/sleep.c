/* The functions of pool/sleep.h, by which an idle process gives up its room on the card. */
#include "pool/front/private.h"

bool pool_is_at_rest(struct pool *pool) {
  struct pager *pager = &pool->pager;
  if (!pager->follows) return true;
  tracks_seal(&pager->tracks, NULL);
  (void)tracks_poll(&pager->tracks);
  pager_lock(pager);
  bool is_at_rest = tracks_are_idle(&pager->tracks) && !pager->waiters &&
                    pager->sleep.state != WAKING && !pager->sleep.is_seeking;
  pager_unlock(pager);
  return is_at_rest;
}

bool pool_is_asleep(const struct pool *pool) { return sleep_has_begun(&pool->pager.sleep); }

uint64_t pool_host_bytes(const struct pool *pool) { return gauge_read(&pool->budget.host_held); }

uint64_t pool_can_give(struct pool *pool, bool may_pause) {
  uint64_t with_data = 0;
  pager_lock(&pool->pager);
  uint64_t bytes = pager_can_give(&pool->pager, may_pause, &with_data);
  pager_unlock(&pool->pager);
  return bytes + (with_data ? lesser(with_data, budget_spill_room(&pool->budget)) : 0);
}

void pool_begin_sleep(struct pool *pool, uint64_t goal) {
  pager_lock(&pool->pager);
  if (pool->pager.follows) pager_begin_sleep(&pool->pager, goal);
  pager_unlock(&pool->pager);
}

enum sleep_result pool_continue_sleep(struct pool *pool, bool may_pause) {
  pager_lock(&pool->pager);
  enum sleep_result result = pager_continue_sleep(&pool->pager, may_pause);
  pager_unlock(&pool->pager);
  return result;
}

void pool_tick_sleep(struct pool *pool, bool is_busy) {
  struct pager *pager = &pool->pager;
  if (!gauge_read(&pool->budget.off_card) || pool_is_asleep(pool)) return;
  pager_lock(pager);
  (void)pager_promised_room(pager, 0);
  if (is_busy && pager->sleep.state == AWAKE) pager_seek_room(pager);
  pager_unlock(pager);
}
