/* Adding a context to the block cache, and dropping its blocks when the context is destroyed. */
#include "pool/cache/private.h"

#include <stdlib.h>

struct context_cache *cache_add_context(struct cache *cache, void *context) {
  struct context_cache *local = calloc(1, sizeof *local);
  if (!local) return NULL;
  local->cache = cache;
  local->context = context;
  list_init(&local->queue);
  fences_init(&local->fences, cache->budget->backend);
  local->fences.queue = (struct queue){.context = context};
  cache_lock_returns(cache);
  list_append(&cache->contexts, &local->member);
  cache_unlock_returns(cache);
  return local;
}

void context_cache_share(struct context_cache *cache) { cache->shared = true; }

void *context_cache_newest_event(struct context_cache *cache) {
  return fences_newest_event(&cache->fences);
}

void context_cache_begin_teardown(struct context_cache *cache) { cache->teardowns++; }

void context_cache_end_teardown(struct context_cache *cache) {
  cache->teardowns--;
  cache->cache->budget->backend->wake(&cache->teardowns);
}

static bool evict(void *value, void *local) {
  struct cached *block = value;
  if (block->local != local || block->state == CACHED_LEAVING) return false;
  struct cache *cache = block->local->cache;
  cache->held -= block->entry.bytes;
  if (block->state == CACHED_LIVE) {
    cache->frees++;
    budget_note_end(cache->budget, block->address, block->requested, block->tag);
  }
  cached_discard(cache, block);
  return true;
}

void cache_close_context(struct cache *cache, const void *context) {
  cache_lock_returns(cache);
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next) {
    struct context_cache *local = OWNER(link, struct context_cache, member);
    if (local->context != context) continue;
    hash_table_sweep(&cache->blocks, evict, local);
    cache_settle(cache, local);
    fences_detach(&local->fences);
    local->shared = false;
  }
  cache_unlock_returns(cache);
}
