/* Giving idle blocks back to the driver, in batches between which other threads get a turn. */
#include "pool/cache/private.h"

enum { BATCH_BLOCKS = 64 };
#define BATCH_BYTES (256 * MIB)

/* A thread that comes straight back for the lock has to queue behind the one that waits for it. */
void cache_lock_returns(struct cache *cache) {
  lock(&cache->turnstile);
  lock(&cache->return_lock);
  unlock(&cache->turnstile);
  spin_lock(&cache->lock);
}

void cache_unlock_returns(struct cache *cache) {
  spin_unlock(&cache->lock);
  unlock(&cache->return_lock);
}

void cache_note_return(struct cache *cache, struct context_cache *local, uint64_t bytes) {
  local->is_returning = true;
  local->unsettled += bytes;
  cache->unsettled += bytes;
  gauge_add(&cache->pending, bytes);
}

void cache_settle(struct cache *cache, struct context_cache *local) {
  gauge_sub(&cache->pending, local->unsettled);
  cache->unsettled -= local->unsettled;
  budget_return(cache->budget, local->unsettled);
  local->unsettled = 0;
  local->is_returning = false;
}

bool cache_try_settling(struct cache *cache, struct context_cache *local) {
  spin_unlock(&cache->lock);
  bool settled = cache->budget->backend->blocks_settle(local->context);
  spin_lock(&cache->lock);
  if (settled) cache_settle(cache, local);
  return settled;
}

struct release {
  uint64_t wanted, released;
  uint32_t age;
  uint64_t page; /* the address of the last small block, or 0 */
};

/* Once one block of a wholly idle page has gone back, the others follow, since only an empty page
 * makes room. */
static struct cached *next_block(struct cache *cache, const struct release *release) {
  const struct driver_page *page = driver_page_at(&cache->pages, release->page);
  if (!release->age && page && page->idle == page->bytes)
    return OWNER(OWNER(page->runs.next, struct run, member)->idle.next, struct cached, entry.link);
  if (release->released >= release->wanted || list_is_empty(&cache->ages)) return NULL;
  struct cached *block = OWNER(cache->ages.next, struct cached, queued);
  return cache->budget->time - block->freed_at >= release->age ? block : NULL;
}

/* give_back, give_back_batch and settle_all are called with `return_lock` and `lock`, and drop
 * `lock` while they are in the driver. */
static bool give_back(struct cache *cache, struct cached *block, struct release *release) {
  struct context_cache *local = block->local;
  cached_detach(cache, block);
  spin_unlock(&cache->lock);
  int status = cache->budget->backend->block_return(local->context, block->address);
  spin_lock(&cache->lock);
  if (status != STATUS_OK) {
    cached_reattach(cache, block, CACHED_IDLE);
    return false;
  }
  release->released += block->entry.bytes;
  release->page = block->run ? block->address : 0;
  cache_note_return(cache, local, cached_forget(cache, block));
  return true;
}

/* False if there is nothing more to do. */
static bool give_back_batch(struct cache *cache, struct release *release) {
  uint64_t end = release->released + BATCH_BYTES;
  for (int count = 0; count < BATCH_BLOCKS && release->released < end; count++) {
    struct cached *block = next_block(cache, release);
    if (!block || !give_back(cache, block, release)) return false;
  }
  return true;
}

static bool settle_all(struct cache *cache) {
  bool all = true;
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next) {
    struct context_cache *local = OWNER(link, struct context_cache, member);
    if (local->is_returning) all &= cache_try_settling(cache, local);
  }
  return all;
}

uint64_t cache_release(struct cache *cache, uint64_t bytes, uint32_t age) {
  struct release release = {.wanted = bytes, .age = age};
  /* It takes a while to find that a context does not settle, so that is not tried for each batch.
   */
  for (bool more = true, settles = true; more;) {
    cache_lock_returns(cache);
    more = give_back_batch(cache, &release);
    if (settles || !more) settles = settle_all(cache);
    cache_unlock_returns(cache);
  }
  return release.released;
}

uint64_t cache_obtainable(struct cache *cache) {
  cache_lock_returns(cache);
  uint64_t bytes = cache_idle_room(cache);
  cache_unlock_returns(cache);
  return bytes;
}
