/* The states of a cached block, from its allocation until it is idle. */
#include "pool/cache/private.h"

/* Each pending block keeps an event. */
enum { QUEUED_MAX = 4096 };
enum { ENDING_PAUSES_MAX = 100000 };

void cache_init(struct cache *cache, struct budget *budget) {
  *cache = (struct cache){.budget = budget};
  lock_init(&cache->lock);
  lock_init(&cache->return_lock);
  stock_init(&cache->records, sizeof(struct cached));
  list_init(&cache->homes);
  list_init(&cache->ages);
}

void cache_destroy(struct cache *cache) {
  index_destroy(&cache->blocks);
  stock_destroy(&cache->records);
}

/* Enters a block in the lists and sums of its state. */
static void file(struct cache *cache, struct cached *block, enum cached_state state) {
  struct home *home = block->home;
  block->state = state;
  if (state == CACHED_LIVE) {
    cache->live += block->requested;
    cache->peak_live = greater(cache->peak_live, cache->live);
    cache->slack += block->entry.bytes - cache_natural_bytes(block->requested);
  } else if (state == CACHED_IDLE) {
    bins_add(&home->idle, &block->entry, BIN_BACK);
    list_append(&cache->ages, &block->order);
    gauge_add(&cache->idle, block->entry.bytes);
  } else {
    gauge_add(&cache->pending, block->entry.bytes);
  }
  if (state != CACHED_PENDING) return;
  bins_add(&home->pending, &block->entry, BIN_BACK);
  list_append(&home->queue, &block->order);
  home->queued++;
}

static void unfile(struct cache *cache, struct cached *block) {
  struct home *home = block->home;
  if (block->state == CACHED_LIVE) {
    cache->live -= block->requested;
    cache->slack -= block->entry.bytes - cache_natural_bytes(block->requested);
  } else if (block->state == CACHED_IDLE) {
    bins_remove(&home->idle, &block->entry);
    list_remove(&block->order);
    gauge_sub(&cache->idle, block->entry.bytes);
  } else {
    gauge_sub(&cache->pending, block->entry.bytes);
  }
  if (block->state != CACHED_PENDING) return;
  bins_remove(&home->pending, &block->entry);
  list_remove(&block->order);
  home->queued--;
}

static void move(struct cache *cache, struct cached *block, enum cached_state state) {
  unfile(cache, block);
  file(cache, block, state);
}

void cached_detach(struct cache *cache, struct cached *block) {
  move(cache, block, CACHED_LEAVING);
  (void)index_remove(&cache->blocks, block->address);
  cache->held -= block->entry.bytes;
}

void cached_discard(struct cache *cache, struct cached *block) {
  unfile(cache, block);
  budget_return(cache->budget, block->entry.bytes);
  stock_give(&cache->records, block);
}

/* Enters a detached block. If the index cannot grow, the block becomes the driver's. */
static void attach(struct cache *cache, struct cached *block, enum cached_state state) {
  /* A context that is just being destroyed may still list the address. */
  struct cached *stale = index_get(&cache->blocks, block->address);
  if (stale && stale->state != CACHED_LEAVING) {
    cached_detach(cache, stale);
    cached_discard(cache, stale);
    stale = NULL;
  }
  if (stale || !index_reserve(&cache->blocks)) {
    cached_discard(cache, block);
    return;
  }
  index_put(&cache->blocks, block->address, block);
  cache->held += block->entry.bytes;
  move(cache, block, state);
}

void cached_reattach(struct cache *cache, struct cached *block, enum cached_state state) {
  if (index_get(&cache->blocks, block->address))
    cached_discard(cache, block);
  else
    attach(cache, block, state);
}

/* The driver hands out the addresses of a destroyed context before its home is removed, so such an
 * entry means nothing until the outcome is known. Drops the lock while it waits for that. */
static struct cached *listed_block(struct cache *cache, uint64_t address) {
  struct cached *block = index_get(&cache->blocks, address);
  for (int pauses = 0; block && block->home->endings && pauses < ENDING_PAUSES_MAX; pauses++) {
    unlock(&cache->lock);
    cache->budget->backend->sleep(cache->budget->device, 100 * MICROSECOND);
    lock(&cache->lock);
    block = index_get(&cache->blocks, address);
  }
  return block;
}

static void collect_home(struct cache *cache, struct home *home) {
  (void)fences_poll(&home->fences);
  while (home->queued) {
    struct cached *block = OWNER(home->queue.next, struct cached, order);
    if (!fences_have_retired(&home->fences, block->ticket)) break;
    move(cache, block, CACHED_IDLE);
    gauge_add(&cache->retired, block->entry.bytes);
  }
}

void cache_collect(struct cache *cache) {
  lock(&cache->lock);
  for (struct link *link = cache->homes.next; link != &cache->homes; link = link->next)
    collect_home(cache, OWNER(link, struct home, member));
  unlock(&cache->lock);
}

static uint64_t slack_left(const struct cache *cache) {
  return minus(cache->budget->total / 128, cache->slack);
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
  return minus(cache->held + cache_natural_bytes(bytes),
               peak + peak / 4 + cache->budget->total / 50);
}

static struct cached *reuse(struct cache *cache, struct home *home, uint64_t bytes) {
  uint64_t natural = cache_natural_bytes(bytes);
  struct cached *block = find(cache, &home->idle, natural);
  if (block || !home->queued) return block;
  collect_home(cache, home);
  block = find(cache, &home->idle, natural);
  /* The whole context is ordered behind each fence, so on the device a pending block is as good as
   * an idle one. The host is not, which is why this comes last. */
  bool piles_up = home->queued >= QUEUED_MAX ||
                  gauge_read(&cache->pending) > cache->budget->total / 50 ||
                  overflow(cache, bytes) > gauge_read(&cache->idle);
  return block || !piles_up ? block : find(cache, &home->pending, natural);
}

/* Small blocks are rounded up to the next bin, so that more requests can use them later. */
static uint64_t new_length(const struct cache *cache, uint64_t bytes) {
  uint64_t natural = cache_natural_bytes(bytes);
  if (natural >= SLOT_BYTES || budget_is_crowded(cache->budget)) return natural;
  uint64_t step = (UINT64_C(1) << (63 - __builtin_clzll(natural))) / BINS_PER_ROW;
  uint64_t rounded = round_up(natural, step);
  return rounded - natural <= slack_left(cache) ? rounded : natural;
}

static int create(struct cache *cache, struct cached *block, uint64_t length, uint64_t headroom) {
  struct budget *budget = cache->budget;
  if (!budget_charge(budget, length, headroom)) return STATUS_FULL;
  int status = budget->backend->block_create(block->home->context, length, &block->address);
  if (status == STATUS_OK)
    budget_confirm(budget, length);
  else
    budget_refund(budget, length);
  block->entry.bytes = length;
  return status;
}

/* Called with the lock, which it drops while it is in the driver. */
static int grow(struct cache *cache, struct cached wanted, uint64_t headroom, uint64_t *address) {
  if (!stock_reserve(&cache->records, 1) || !index_reserve(&cache->blocks)) return STATUS_DECLINED;
  struct cached *block = stock_take(&cache->records);
  *block = wanted;
  uint64_t natural = cache_natural_bytes(wanted.requested);
  uint64_t length = new_length(cache, wanted.requested);
  uint64_t excess = overflow(cache, wanted.requested);
  unlock(&cache->lock);
  if (excess) (void)cache_release(cache, excess, 0);
  int status = create(cache, block, length, headroom);
  if (status == STATUS_FULL && length > natural) status = create(cache, block, natural, headroom);
  lock(&cache->lock);
  if (status != STATUS_OK) {
    stock_give(&cache->records, block);
    return status;
  }
  *address = block->address;
  file(cache, block, CACHED_LEAVING);
  attach(cache, block, CACHED_LIVE);
  return STATUS_OK;
}

int cache_allocate(struct cache *cache, struct home *home, uint64_t bytes, uint8_t tag,
                   uint64_t headroom, uint64_t *address) {
  if (bytes > cache->budget->total) return STATUS_FULL;
  int status = STATUS_OK;
  lock(&cache->lock);
  struct cached *block = reuse(cache, home, bytes);
  if (block) {
    block->requested = bytes;
    block->serial = 0;
    block->tag = tag;
    move(cache, block, CACHED_LIVE);
    *address = block->address;
  } else {
    status = grow(cache, (struct cached){.requested = bytes, .home = home, .tag = tag}, headroom,
                  address);
  }
  cache->allocations += status == STATUS_OK;
  unlock(&cache->lock);
  return status;
}

static void describe(const struct cached *block, struct block_facts *facts) {
  facts->address = block->address;
  facts->bytes = block->requested;
  facts->serial = block->serial;
  facts->tenant = NULL;
  facts->tag = block->tag;
  facts->marked = false;
}

/* The next two are called with the lock, and drop it while they are in the driver. */
static int keep(struct cache *cache, struct cached *block, const struct disposal *how) {
  struct home *home = block->home;
  move(cache, block, CACHED_LEAVING);
  unlock(&cache->lock);
  bool fenced = how->postpone && fences_record(&home->fences, 0, &block->ticket) == STATUS_OK;
  int status = fenced ? STATUS_OK : cache->budget->backend->context_wait(home->context);
  lock(&cache->lock);
  block->freed_at = atomic_load_explicit(&cache->budget->time, memory_order_relaxed);
  move(cache, block, status != STATUS_OK ? CACHED_LIVE : fenced ? CACHED_PENDING : CACHED_IDLE);
  return status;
}

static int surrender(struct cache *cache, struct cached *block, void *stream) {
  struct queue queue = {block->home->context, stream};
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

int cache_free(struct cache *cache, uint64_t address, struct disposal *how,
               struct block_facts *facts) {
  lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = block && block->state != CACHED_LIVE ? STATUS_INVALID : STATUS_DECLINED;
  if (block && status == STATUS_DECLINED) {
    bool reusable = !how->stream && !block->exported && !block->home->shared;
    bool too_long = reusable && !how->postpone && block->entry.bytes > how->keep;
    how->too_long = too_long ? block->entry.bytes : 0;
    describe(block, facts);
    if (reusable && !too_long) status = keep(cache, block, how);
    if (status == STATUS_DECLINED) status = surrender(cache, block, how->stream);
    cache->frees += status == STATUS_OK;
  }
  unlock(&cache->lock);
  return status;
}

int cache_describe(struct cache *cache, uint64_t address, _Atomic uint64_t *serials,
                   struct block_facts *facts) {
  lock(&cache->lock);
  struct cached *block = listed_block(cache, address);
  int status = !block ? STATUS_DECLINED : block->state == CACHED_LIVE ? STATUS_OK : STATUS_INVALID;
  if (status == STATUS_OK) {
    (void)block_serial(&block->serial, serials);
    describe(block, facts);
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
  index_sweep(&cache->blocks, add_to_tag, live);
  unlock(&cache->lock);
}
