/* The block cache: from idle back to the card. */
#include "pool/cache/private.h"

static struct cached *oldest(struct cache *cache, uint32_t age) {
  if (list_is_empty(&cache->ages)) return NULL;
  struct cached *block = OWNER(cache->ages.next, struct cached, queued);
  return cache->budget->time - block->freed_at >= age ? block : NULL;
}

static struct cached *any_small(struct cache *cache, uint32_t age) {
  (void)age;
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next) {
    struct bin_entry *entry =
        bins_fit(&OWNER(link, struct context_cache, member)->idle, BLOCK_ALIGNMENT);
    if (entry && entry->bytes < SLOT_BYTES) return OWNER(entry, struct cached, entry);
  }
  return NULL;
}

/* Called with both locks; drops the inner one while it is in the driver. */
static uint64_t give_back(struct cache *cache, struct cached *block) {
  if (!block) return 0;
  cached_detach(cache, block);
  unlock(&cache->lock);
  int status = cache->budget->backend->block_return(block->local->context, block->address);
  lock(&cache->lock);
  if (status != STATUS_OK) {
    cached_reattach(cache, block, CACHED_IDLE);
    return 0;
  }
  uint64_t length = block->entry.bytes;
  block->local->unsettled += length;
  slab_give(&cache->records, block);
  return length;
}

static uint64_t release(struct cache *cache, struct cached *(*choose)(struct cache *, uint32_t),
                        uint64_t bytes, uint32_t age) {
  uint64_t released = 0;
  lock(&cache->return_lock);
  lock(&cache->lock);
  for (uint64_t length = 0; released < bytes && (length = give_back(cache, choose(cache, age)));)
    released += length;
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next) {
    struct context_cache *local = OWNER(link, struct context_cache, member);
    if (!local->unsettled) continue;
    unlock(&cache->lock);
    bool settled = cache->budget->backend->blocks_settle(local->context);
    lock(&cache->lock);
    if (settled) cache_settle(cache, local);
  }
  unlock(&cache->lock);
  unlock(&cache->return_lock);
  return released;
}

uint64_t cache_release(struct cache *cache, uint64_t bytes, uint32_t age) {
  return release(cache, oldest, bytes, age);
}

void cache_release_small(struct cache *cache) { (void)release(cache, any_small, UINT64_MAX, 0); }
