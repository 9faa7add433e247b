/* A context comes to the block cache, and leaves it with all of its blocks. */
#include "pool/cache/private.h"

void home_init(struct home *home, const struct backend *backend) {
  *home = (struct home){0};
  list_init(&home->queue);
  fences_init(&home->fences, backend);
}

void cache_add_home(struct cache *cache, struct home *home, void *context) {
  home->context = context;
  home->shared = false;
  home->fences.queue = (struct queue){.context = context};
  lock(&cache->return_lock);
  lock(&cache->lock);
  list_append(&cache->homes, &home->member);
  unlock(&cache->lock);
  unlock(&cache->return_lock);
}

struct eviction {
  struct cache *cache;
  const struct home *home;
};

static bool evict(void *value, void *argument) {
  struct cached *block = value;
  const struct eviction *eviction = argument;
  if (block->home != eviction->home || block->state == CACHED_LEAVING) return false;
  eviction->cache->held -= block->entry.bytes;
  eviction->cache->frees += block->state == CACHED_LIVE;
  cached_discard(eviction->cache, block);
  return true;
}

void home_settle(struct cache *cache, struct home *home) {
  gauge_sub(&cache->pending, home->unsettled);
  budget_return(cache->budget, home->unsettled);
  home->unsettled = 0;
}

void cache_remove_home(struct cache *cache, struct home *home) {
  lock(&cache->return_lock);
  lock(&cache->lock);
  index_sweep(&cache->blocks, evict, &(struct eviction){cache, home});
  home_settle(cache, home);
  list_remove(&home->member);
  fences_detach(&home->fences);
  unlock(&cache->lock);
  unlock(&cache->return_lock);
}
