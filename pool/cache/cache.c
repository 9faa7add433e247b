/* The states of a cached block, from its allocation until it is idle. */
#include "pool/cache/private.h"

#include <stdlib.h>

#define TEARDOWN_TIMEOUT (10000 * MILLISECOND)

void cache_init(struct cache *cache, struct budget *budget) {
  *cache = (struct cache){.budget = budget};
  lock_init(&cache->return_lock);
  lock_init(&cache->turnstile);
  driver_pages_init(&cache->pages);
  slab_init(&cache->records, sizeof(struct cached));
  list_init(&cache->contexts);
  list_init(&cache->ages);
}

void cache_destroy(struct cache *cache) {
  for (struct link *link = cache->contexts.next; link != &cache->contexts;) {
    struct context_cache *local = OWNER(link, struct context_cache, member);
    link = link->next;
    fences_detach(&local->fences);
    size_classes_destroy(&local->size_classes);
    free(local);
  }
  hash_table_destroy(&cache->blocks);
  slab_destroy(&cache->records);
  driver_pages_destroy(&cache->pages);
}

/* Inlined so that a caller which knows the states pays only for those. */
#define SPECIALISED static inline __attribute__((always_inline))

/* Enters a block in the lists and sums of its state. Its page must be counted first. */
SPECIALISED void enlist(struct cache *cache, struct cached *block, enum cached_state state) {
  struct context_cache *local = block->local;
  block->state = (uint8_t)state;
  if (!block->run && state != CACHED_LIVE) cache->large_freed += block->entry.bytes;
  if (state == CACHED_LIVE) {
    cache->live += block->requested;
    cache->peak_live = greater(cache->peak_live, cache->live);
    cache->slack += block->entry.bytes - plain_block_bytes(block->requested);
  } else if (state == CACHED_IDLE) {
    if (block->run)
      run_add_idle(block->run, &block->entry.link);
    else
      bins_add(&local->idle, &block->entry, BIN_BACK);
    list_append(&cache->ages, &block->queued);
    gauge_add(&cache->idle, block->entry.bytes);
  } else {
    gauge_add(&cache->pending, block->entry.bytes);
  }
  if (state != CACHED_PENDING) return;
  bins_add(&local->pending, &block->entry, BIN_BACK);
  list_append(&local->queue, &block->queued);
  local->queued++;
}

SPECIALISED void unlist(struct cache *cache, struct cached *block, enum cached_state state) {
  struct context_cache *local = block->local;
  if (!block->run && state != CACHED_LIVE) cache->large_freed -= block->entry.bytes;
  if (state == CACHED_LIVE) {
    cache->live -= block->requested;
    cache->slack -= block->entry.bytes - plain_block_bytes(block->requested);
  } else if (state == CACHED_IDLE) {
    if (block->run)
      run_remove_idle(block->run, &block->entry.link);
    else
      bins_remove(&local->idle, &block->entry);
    list_remove(&block->queued);
    gauge_sub(&cache->idle, block->entry.bytes);
  } else {
    gauge_sub(&cache->pending, block->entry.bytes);
  }
  if (state != CACHED_PENDING) return;
  bins_remove(&local->pending, &block->entry);
  list_remove(&block->queued);
  local->queued--;
}

/* Updates the sums behind cache_idle_room for a block's change of state. */
SPECIALISED void count_room(struct cache *cache, const struct cached *block, enum cached_state from,
                            enum cached_state to) {
  uint64_t bytes = block->entry.bytes;
  uint64_t live = bytes * (to == CACHED_LIVE) - bytes * (from == CACHED_LIVE);
  uint64_t idle = bytes * (to == CACHED_IDLE) - bytes * (from == CACHED_IDLE);
  if (block->run)
    driver_page_count(&cache->pages, block->run->page, (uint32_t)live, (uint32_t)idle);
  else
    gauge_add(&cache->large_idle, idle);
}

SPECIALISED void move(struct cache *cache, struct cached *block, enum cached_state from,
                      enum cached_state to) {
  unlist(cache, block, from);
  count_room(cache, block, from, to);
  enlist(cache, block, to);
}

void cached_move(struct cache *cache, struct cached *block, enum cached_state state) {
  move(cache, block, block->state, state);
}

void cached_reuse(struct cache *cache, struct cached *block) {
  if (block->state == CACHED_IDLE)
    move(cache, block, CACHED_IDLE, CACHED_LIVE);
  else
    cached_move(cache, block, CACHED_LIVE);
}

void cached_detach(struct cache *cache, struct cached *block) {
  cached_move(cache, block, CACHED_LEAVING);
  (void)hash_table_remove(&cache->blocks, block->address);
  cache->held -= block->entry.bytes;
}

uint64_t cached_forget(struct cache *cache, struct cached *block) {
  uint64_t charge = block->entry.bytes;
  unlist(cache, block, block->state);
  count_room(cache, block, block->state, CACHED_LEAVING);
  if (block->run) {
    struct driver_page *page = block->run->page;
    run_leave(&cache->pages, block->run);
    charge = driver_page_remove(&cache->pages, page, block->entry.bytes);
  }
  slab_give(&cache->records, block);
  return charge;
}

void cached_discard(struct cache *cache, struct cached *block) {
  budget_return(cache->budget, cached_forget(cache, block));
}

/* Enters a detached block. If the hash table cannot grow, the block becomes the driver's. */
static void attach(struct cache *cache, struct cached *block, enum cached_state state) {
  /* A context that is just being destroyed may still list the address. */
  struct cached *stale = hash_table_get(&cache->blocks, block->address);
  if (stale && stale->state != CACHED_LEAVING) {
    cached_detach(cache, stale);
    cached_discard(cache, stale);
    stale = NULL;
  }
  if (stale || !hash_table_reserve(&cache->blocks)) {
    cached_discard(cache, block);
    return;
  }
  hash_table_put(&cache->blocks, block->address, block);
  cache->held += block->entry.bytes;
  cached_move(cache, block, state);
}

void cached_enter(struct cache *cache, struct cached *block) {
  enlist(cache, block, CACHED_LEAVING);
  attach(cache, block, CACHED_LIVE);
}

void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state) {
  if (hash_table_get(&cache->blocks, block->address))
    cached_discard(cache, block);
  else
    attach(cache, block, state);
}

/* Looks a block up. The driver reuses a destroyed context's addresses before cache_close_context
 * runs, so if the block's context may be being destroyed, this drops the lock and waits for the
 * outcome. */
static inline struct cached *listed_block(struct cache *cache, uint64_t address) {
  struct cached *block = hash_table_get(&cache->blocks, address);
  if (!block || !block->local->teardowns) return block;
  uint64_t deadline = budget_now(cache->budget) + TEARDOWN_TIMEOUT;
  unsigned teardowns = 0;
  for (bool in_time = true; in_time && block && (teardowns = block->local->teardowns);) {
    const atomic_uint *word = &block->local->teardowns;
    spin_unlock(&cache->lock);
    in_time = cache->budget->backend->wait_while(word, teardowns, deadline);
    spin_lock(&cache->lock);
    block = hash_table_get(&cache->blocks, address);
  }
  return block;
}

void cache_collect_context(struct cache *cache, struct context_cache *local) {
  (void)fences_poll(&local->fences);
  while (local->queued) {
    struct cached *block = OWNER(local->queue.next, struct cached, queued);
    if (!fences_have_retired(&local->fences, block->seqno)) break;
    cached_move(cache, block, CACHED_IDLE);
    gauge_add(&cache->retired, block->entry.bytes);
  }
}

void cache_collect(struct cache *cache) {
  spin_lock(&cache->lock);
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next)
    cache_collect_context(cache, OWNER(link, struct context_cache, member));
  spin_unlock(&cache->lock);
}

static void describe(const struct cached *block, struct block_info *info) {
  info->address = block->address;
  info->bytes = block->requested;
  info->serial = block->serial;
  info->owner = NULL;
  info->context = block->local->context;
  info->tag = block->tag;
  info->marked = false;
}

/* keep and surrender are called with the cache's lock, and drop it while they are in the driver. */
static int keep(struct cache *cache, struct cached *block, const struct free_options *how) {
  struct context_cache *local = block->local;
  move(cache, block, CACHED_LIVE, CACHED_LEAVING);
  spin_unlock(&cache->lock);
  bool fenced = how->postpone && fences_record(&local->fences, 0, &block->seqno) == STATUS_OK;
  int status = fenced ? STATUS_OK : cache->budget->backend->context_wait(local->context);
  spin_lock(&cache->lock);
  block->freed_at = budget_time(cache->budget);
  if (status == STATUS_OK && !fenced)
    move(cache, block, CACHED_LEAVING, CACHED_IDLE);
  else
    cached_move(cache, block, fenced ? CACHED_PENDING : CACHED_LIVE);
  return status;
}

static int surrender(struct cache *cache, struct cached *block, void *stream) {
  struct queue queue = {block->local->context, stream};
  cached_detach(cache, block);
  spin_unlock(&cache->lock);
  int status = cache->budget->backend->block_free(queue, block->address);
  spin_lock(&cache->lock);
  if (status == STATUS_OK)
    cached_discard(cache, block);
  else
    cached_reattach(cache, block, CACHED_LIVE);
  return status;
}

int cache_free(struct cache *cache, uint64_t address, struct free_options *how,
               struct block_info *info) {
  spin_lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = block && block->state != CACHED_LIVE ? STATUS_INVALID : STATUS_DECLINED;
  if (block && status == STATUS_DECLINED) {
    bool reusable = !how->stream && !block->uncacheable && !block->local->shared;
    bool too_long = reusable && !how->postpone && block->entry.bytes > how->keep;
    how->too_long = too_long ? block->entry.bytes : 0;
    describe(block, info);
    if (reusable && !too_long) status = keep(cache, block, how);
    if (status == STATUS_DECLINED) status = surrender(cache, block, how->stream);
    cache->frees += status == STATUS_OK;
  }
  spin_unlock(&cache->lock);
  return status;
}

int cache_describe(struct cache *cache, uint64_t address, struct block_info *info) {
  spin_lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = !block ? STATUS_DECLINED : block->state == CACHED_LIVE ? STATUS_OK : STATUS_INVALID;
  if (status == STATUS_OK) {
    if (!block->serial) block->serial = budget_new_serial(cache->budget);
    describe(block, info);
  }
  spin_unlock(&cache->lock);
  return status;
}

void cache_mark_exported(struct cache *cache, uint64_t address) {
  spin_lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  if (block && block->state == CACHED_LIVE) block->uncacheable = true;
  spin_unlock(&cache->lock);
}

void cache_count(struct cache *cache, struct totals *totals) {
  spin_lock(&cache->lock);
  totals->live += cache->live;
  totals->pending += gauge_read(&cache->pending);
  totals->idle += gauge_read(&cache->idle);
  uint64_t reclaimable = cache->large_freed + cache->pages.reclaimable + cache->unsettled;
  totals->reclaimable += reclaimable;
  totals->padding += reclaimable - gauge_read(&cache->pending) - gauge_read(&cache->idle);
  totals->allocations += cache->allocations;
  totals->frees += cache->frees;
  spin_unlock(&cache->lock);
}

static bool add_to_tag(void *value, void *live) {
  const struct cached *block = value;
  if (block->state == CACHED_LIVE) ((uint64_t *)live)[block->tag] += block->requested;
  return false;
}

void cache_count_tags(struct cache *cache, uint64_t live[BLOCK_TAGS]) {
  spin_lock(&cache->lock);
  hash_table_sweep(&cache->blocks, add_to_tag, live);
  spin_unlock(&cache->lock);
}
