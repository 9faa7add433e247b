/* The states of a cached block, from its allocation until it is idle. */
#include "pool/cache/private.h"

#include <stdlib.h>

/* Each pending block keeps an event. */
enum { QUEUED_MAX = 4096 };
#define TEARDOWN_TIMEOUT (10000 * MILLISECOND)

void cache_init(struct cache *cache, struct budget *budget) {
  *cache = (struct cache){.budget = budget};
  lock_init(&cache->lock);
  lock_init(&cache->return_lock);
  slab_init(&cache->records, sizeof(struct cached));
  list_init(&cache->contexts);
  list_init(&cache->ages);
}

void cache_destroy(struct cache *cache) {
  for (struct link *link = cache->contexts.next; link != &cache->contexts;) {
    struct context_cache *local = OWNER(link, struct context_cache, member);
    link = link->next;
    fences_detach(&local->fences);
    free(local);
  }
  hash_table_destroy(&cache->blocks);
  slab_destroy(&cache->records);
}

/* Enters a block in the lists and sums of its state. */
static void enlist(struct cache *cache, struct cached *block, enum cached_state state) {
  struct context_cache *local = block->local;
  block->state = state;
  if (state == CACHED_LIVE) {
    cache->live += block->requested;
    cache->peak_live = greater(cache->peak_live, cache->live);
    cache->slack += block->entry.bytes - plain_block_bytes(block->requested);
  } else if (state == CACHED_IDLE) {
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

static void unlist(struct cache *cache, struct cached *block) {
  struct context_cache *local = block->local;
  if (block->state == CACHED_LIVE) {
    cache->live -= block->requested;
    cache->slack -= block->entry.bytes - plain_block_bytes(block->requested);
  } else if (block->state == CACHED_IDLE) {
    bins_remove(&local->idle, &block->entry);
    list_remove(&block->queued);
    gauge_sub(&cache->idle, block->entry.bytes);
  } else {
    gauge_sub(&cache->pending, block->entry.bytes);
  }
  if (block->state != CACHED_PENDING) return;
  bins_remove(&local->pending, &block->entry);
  list_remove(&block->queued);
  local->queued--;
}

static void move(struct cache *cache, struct cached *block, enum cached_state state) {
  unlist(cache, block);
  enlist(cache, block, state);
}

void cached_detach(struct cache *cache, struct cached *block) {
  move(cache, block, CACHED_LEAVING);
  (void)hash_table_remove(&cache->blocks, block->address);
  cache->held -= block->entry.bytes;
}

void cached_discard(struct cache *cache, struct cached *block) {
  unlist(cache, block);
  budget_return(cache->budget, block->entry.bytes);
  slab_give(&cache->records, block);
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
  move(cache, block, state);
}

void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state) {
  if (hash_table_get(&cache->blocks, block->address))
    cached_discard(cache, block);
  else
    attach(cache, block, state);
}

/* The driver hands out the addresses of a destroyed context before its cache is closed, so such an
 * entry means nothing until the outcome is known. Drops the lock while it waits for that. */
static struct cached *listed_block(struct cache *cache, uint64_t address) {
  struct cached *block = hash_table_get(&cache->blocks, address);
  if (!block || !block->local->teardowns) return block;
  uint64_t deadline = budget_now(cache->budget) + TEARDOWN_TIMEOUT;
  unsigned teardowns = 0;
  for (bool in_time = true; in_time && block && (teardowns = block->local->teardowns);) {
    const atomic_uint *word = &block->local->teardowns;
    unlock(&cache->lock);
    in_time = cache->budget->backend->wait_while(word, teardowns, deadline);
    lock(&cache->lock);
    block = hash_table_get(&cache->blocks, address);
  }
  return block;
}

static void collect_context(struct cache *cache, struct context_cache *local) {
  (void)fences_poll(&local->fences);
  while (local->queued) {
    struct cached *block = OWNER(local->queue.next, struct cached, queued);
    if (!fences_have_retired(&local->fences, block->seqno)) break;
    move(cache, block, CACHED_IDLE);
    gauge_add(&cache->retired, block->entry.bytes);
  }
}

void cache_collect(struct cache *cache) {
  lock(&cache->lock);
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next)
    collect_context(cache, OWNER(link, struct context_cache, member));
  unlock(&cache->lock);
}

static uint64_t slack_left(const struct cache *cache) {
  return minus(cache->budget->settings.total / 128, cache->slack);
}

/* Half as much again is near enough; for blocks that share a page anyway, twice. */
static struct cached *find(const struct cache *cache, const struct bins *bins, uint64_t natural) {
  struct bin_entry *entry = bins_fit(bins, natural);
  uint64_t allowed = lesser(natural <= SLOT_BYTES ? natural : natural / 2, slack_left(cache));
  return entry && entry->bytes - natural <= allowed ? OWNER(entry, struct cached, entry) : NULL;
}

/* How far the cache would pass its bound with a new block for `bytes`. */
static uint64_t overflow(const struct cache *cache, uint64_t bytes) {
  uint64_t peak = greater(cache->peak_live, cache->live + bytes);
  return minus(cache->held + plain_block_bytes(bytes),
               peak + peak / 4 + cache->budget->settings.total / 50);
}

static struct cached *reuse(struct cache *cache, struct context_cache *local, uint64_t bytes) {
  uint64_t natural = plain_block_bytes(bytes);
  struct cached *block = find(cache, &local->idle, natural);
  if (block || !local->queued) return block;
  collect_context(cache, local);
  block = find(cache, &local->idle, natural);
  /* The whole context is ordered behind each fence, so on the device a pending block is as good as
   * an idle one. The host is not, which is why this comes last. */
  bool piles_up = local->queued >= QUEUED_MAX ||
                  gauge_read(&cache->pending) > cache->budget->settings.total / 50 ||
                  overflow(cache, bytes) > gauge_read(&cache->idle);
  return block || !piles_up ? block : find(cache, &local->pending, natural);
}

/* Small blocks are rounded up to the next bin, so that more requests can use them later. */
static uint64_t new_length(const struct cache *cache, uint64_t bytes) {
  uint64_t natural = plain_block_bytes(bytes);
  if (natural >= SLOT_BYTES || budget_is_crowded(cache->budget)) return natural;
  uint64_t step = (UINT64_C(1) << (63 - __builtin_clzll(natural))) / BINS_PER_ROW;
  uint64_t rounded = round_up(natural, step);
  return rounded - natural <= slack_left(cache) ? rounded : natural;
}

static int create(struct cache *cache, struct cached *block, uint64_t length, uint64_t headroom) {
  struct budget *budget = cache->budget;
  if (!budget_charge(budget, length, headroom)) return STATUS_FULL;
  int status = budget->backend->block_create(block->local->context, length, &block->address);
  if (status == STATUS_OK)
    budget_confirm(budget, length);
  else
    budget_refund(budget, length);
  block->entry.bytes = length;
  return status;
}

/* Called with the lock, which it drops while it is in the driver. */
static int grow(struct cache *cache, struct cached wanted, uint64_t headroom, uint64_t *address) {
  if (!slab_reserve(&cache->records, 1) || !hash_table_reserve(&cache->blocks))
    return STATUS_DECLINED;
  struct cached *block = slab_take(&cache->records);
  *block = wanted;
  uint64_t natural = plain_block_bytes(wanted.requested);
  uint64_t length = new_length(cache, wanted.requested);
  uint64_t excess = overflow(cache, wanted.requested);
  unlock(&cache->lock);
  if (excess) (void)cache_release(cache, excess, 0);
  int status = create(cache, block, length, headroom);
  if (status == STATUS_FULL && length > natural) status = create(cache, block, natural, headroom);
  lock(&cache->lock);
  if (status != STATUS_OK) {
    slab_give(&cache->records, block);
    return status;
  }
  *address = block->address;
  enlist(cache, block, CACHED_LEAVING);
  attach(cache, block, CACHED_LIVE);
  return STATUS_OK;
}

int cache_allocate(struct cache *cache, const struct request *request, uint64_t *address) {
  uint64_t bytes = request->bytes;
  if (bytes > cache->budget->settings.total) return STATUS_FULL;
  int status = STATUS_OK;
  lock(&cache->lock);
  struct cached *block = reuse(cache, request->cache, bytes);
  if (block) {
    block->requested = bytes;
    block->serial = 0;
    block->tag = request->tag;
    move(cache, block, CACHED_LIVE);
    *address = block->address;
  } else {
    struct cached wanted = {.requested = bytes, .local = request->cache, .tag = request->tag};
    status = grow(cache, wanted, budget_headroom(cache->budget, request->effort), address);
  }
  cache->allocations += status == STATUS_OK;
  unlock(&cache->lock);
  return status;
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

/* The next two are called with the lock, and drop it while they are in the driver. */
static int keep(struct cache *cache, struct cached *block, const struct free_options *how) {
  struct context_cache *local = block->local;
  move(cache, block, CACHED_LEAVING);
  unlock(&cache->lock);
  bool fenced = how->postpone && fences_record(&local->fences, 0, &block->seqno) == STATUS_OK;
  int status = fenced ? STATUS_OK : cache->budget->backend->context_wait(local->context);
  lock(&cache->lock);
  block->freed_at = budget_time(cache->budget);
  move(cache, block, status != STATUS_OK ? CACHED_LIVE : fenced ? CACHED_PENDING : CACHED_IDLE);
  return status;
}

static int surrender(struct cache *cache, struct cached *block, void *stream) {
  struct queue queue = {block->local->context, stream};
  cached_detach(cache, block);
  unlock(&cache->lock);
  int status = cache->budget->backend->block_free(queue, block->address);
  lock(&cache->lock);
  if (status == STATUS_OK)
    cached_discard(cache, block);
  else
    cached_reattach(cache, block, CACHED_LIVE);
  return status;
}

int cache_free(struct cache *cache, uint64_t address, struct free_options *how,
               struct block_info *info) {
  lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = block && block->state != CACHED_LIVE ? STATUS_INVALID : STATUS_DECLINED;
  if (block && status == STATUS_DECLINED) {
    bool reusable = !how->stream && !block->exported && !block->local->shared;
    bool too_long = reusable && !how->postpone && block->entry.bytes > how->keep;
    how->too_long = too_long ? block->entry.bytes : 0;
    describe(block, info);
    if (reusable && !too_long) status = keep(cache, block, how);
    if (status == STATUS_DECLINED) status = surrender(cache, block, how->stream);
    cache->frees += status == STATUS_OK;
  }
  unlock(&cache->lock);
  return status;
}

int cache_describe(struct cache *cache, uint64_t address, struct block_info *info) {
  lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = !block ? STATUS_DECLINED : block->state == CACHED_LIVE ? STATUS_OK : STATUS_INVALID;
  if (status == STATUS_OK) {
    if (!block->serial) block->serial = budget_new_serial(cache->budget);
    describe(block, info);
  }
  unlock(&cache->lock);
  return status;
}

void cache_mark_exported(struct cache *cache, uint64_t address) {
  lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  if (block && block->state == CACHED_LIVE) block->exported = true;
  unlock(&cache->lock);
}

void cache_count(struct cache *cache, struct totals *totals) {
  lock(&cache->lock);
  totals->live += cache->live;
  totals->pending += gauge_read(&cache->pending);
  totals->idle += gauge_read(&cache->idle);
  totals->reclaimable += gauge_read(&cache->pending) + gauge_read(&cache->idle);
  totals->allocations += cache->allocations;
  totals->frees += cache->frees;
  unlock(&cache->lock);
}

static bool add_to_tag(void *value, void *live) {
  const struct cached *block = value;
  if (block->state == CACHED_LIVE) ((uint64_t *)live)[block->tag] += block->requested;
  return false;
}

void cache_count_tags(struct cache *cache, uint64_t live[BLOCK_TAGS]) {
  lock(&cache->lock);
  hash_table_sweep(&cache->blocks, add_to_tag, live);
  unlock(&cache->lock);
}
