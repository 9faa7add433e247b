/* Which block a request gets: an idle one that is near enough in length, or else a new one. */
#include "pool/cache/private.h"

/* Each pending block keeps an event. */
enum { QUEUED_MAX = 4096 };
/* A new block *pins* a page that had only idle blocks. All idle blocks go back after PINNED_MAX
 * pinnings, and the count starts again after more than FREES_LATELY frees without one. */
enum { PINNED_MAX = 8, FREES_LATELY = 16 };

#define BASE_SLACK (16 * MIB)

/* Slack cannot be taken back while its block lives, so it is a small share both of what the program
 * uses and of what it could still get from the card and the limit. */
static uint64_t slack_left(const struct cache *cache, const struct request *request) {
  if (request->uncacheable) return 0;
  const struct budget *budget = cache->budget;
  uint64_t room = lesser(budget_last_room(budget) + cache_idle_room(cache), budget->settings.total);
  return minus(lesser(BASE_SLACK + cache->live / 21, room / 128), cache->slack);
}

/* The longest block that the request may get. The block may outlive all others, so its slack is
 * bounded by its own length too. */
static uint64_t longest_length(const struct cache *cache, const struct request *request) {
  uint64_t natural = plain_block_bytes(request->bytes);
  uint64_t slack = slack_left(cache, request);
  if (!is_small(natural))
    return natural + lesser(lesser(natural / 2, BASE_SLACK + natural / 24), slack);
  uint64_t rounded = small_rounded(natural);
  return rounded - natural <= slack ? rounded : natural;
}

static struct cached *find_binned(const struct bins *bins, uint64_t least, uint64_t most) {
  struct bin_entry *entry = bins_fit(bins, least);
  return entry && entry->bytes <= most ? OWNER(entry, struct cached, entry) : NULL;
}

/* A small block was either rounded all the way, or not at all. */
static struct cached *find_idle(struct context_cache *local, uint64_t least, uint64_t most) {
  if (!is_small(least)) return find_binned(&local->idle, least, most);
  struct link *link = size_class_first(&local->size_classes, most);
  if (!link && least < most) link = size_class_first(&local->size_classes, least);
  return link ? OWNER(link, struct cached, entry.link) : NULL;
}

/* How far the cache would pass its bound with a new block for `bytes`. */
static uint64_t overflow(const struct cache *cache, uint64_t bytes) {
  uint64_t peak = greater(cache->peak_live, cache->live + bytes);
  return minus(cache->held + plain_block_bytes(bytes),
               peak + peak / 4 + cache->budget->settings.total / 50);
}

static struct cached *reuse(struct cache *cache, const struct request *request, uint64_t most) {
  struct context_cache *local = request->cache;
  uint64_t natural = plain_block_bytes(request->bytes);
  struct cached *block = find_idle(local, natural, most);
  if (block || !local->queued) return block;
  cache_collect_context(cache, local);
  block = find_idle(local, natural, most);
  /* The whole context is ordered behind each fence, so on the device a pending block is as good as
   * an idle one. The host is not ordered behind it, so such a block is reused only if they pile
   * up. */
  bool piles_up = local->queued >= QUEUED_MAX ||
                  gauge_read(&cache->pending) > cache->budget->settings.total / 50 ||
                  overflow(cache, request->bytes) > gauge_read(&cache->idle);
  return block || !piles_up ? block : find_binned(&local->pending, natural, most);
}

/* The driver puts a new block into any gap, also on a page that only idle blocks keep from going
 * back. True if so many pages have been pinned lately that the idle blocks should make way. */
static bool note_pinning(struct cache *cache, const struct driver_page *page) {
  if (page->live || !page->idle) return false;
  if (cache->frees - cache->frees_at_pinning > FREES_LATELY) cache->pinned = 0;
  cache->frees_at_pinning = cache->frees;
  return ++cache->pinned % PINNED_MAX == 0;
}

/* take_back, admit and create are called without the cache's lock. */

/* Undoes an allocation that has opened a page beyond the limit. */
static bool take_back(struct cache *cache, struct context_cache *local, uint64_t address) {
  struct budget *budget = cache->budget;
  if (budget->backend->block_return(local->context, address) != STATUS_OK)
    return budget->backend->block_free((struct queue){local->context, NULL}, address) == STATUS_OK;
  cache_lock_returns(cache);
  if (!cache_try_settling(cache, local)) {
    budget_overdraw(budget, SLOT_BYTES);
    cache_note_return(cache, local, SLOT_BYTES);
  }
  cache_unlock_returns(cache);
  return true;
}

/* Only the driver's answer shows whether a small block needs a new page, so that is charged
 * afterwards. Returns with the lock. `*page` is null if the host has no memory for a record. */
static int admit(struct cache *cache, struct context_cache *local, uint64_t address,
                 uint64_t length, struct driver_page **page) {
  struct budget *budget = cache->budget;
  spin_lock(&cache->lock);
  bool charged = !driver_page_at(&cache->pages, address);
  if (charged && !budget_charge(budget, SLOT_BYTES, 0)) {
    spin_unlock(&cache->lock);
    bool undone = take_back(cache, local, address);
    spin_lock(&cache->lock);
    if (undone) return STATUS_FULL;
    charged = !driver_page_at(&cache->pages, address);
    if (charged) budget_overdraw(budget, SLOT_BYTES);
  }
  bool recorded = driver_pages_reserve(&cache->pages);
  *page = recorded ? driver_page_add(&cache->pages, address, length) : NULL;
  if (charged && recorded) budget_confirm(budget, SLOT_BYTES);
  if (charged && !recorded) budget_refund(budget, SLOT_BYTES);
  return STATUS_OK;
}

static int create(struct cache *cache, struct cached *block, uint64_t length, uint64_t headroom) {
  struct budget *budget = cache->budget;
  uint64_t charge = is_small(length) ? 0 : length;
  if (budget_is_overdrawn(budget) || !budget_charge(budget, charge, headroom)) return STATUS_FULL;
  int status = budget->backend->block_create(block->local->context, length, &block->address);
  if (status == STATUS_OK)
    budget_confirm(budget, charge);
  else
    budget_refund(budget, charge);
  block->entry.bytes = length;
  return status;
}

/* Called with the lock, which it drops while it is in the driver. */
static int grow(struct cache *cache, const struct request *request, uint64_t length,
                uint64_t *address) {
  struct context_cache *local = request->cache;
  struct size_class *size_class = NULL;
  if (!slab_reserve(&cache->records, 1) || !hash_table_reserve(&cache->blocks) ||
      (is_small(length) && (!driver_pages_reserve(&cache->pages) ||
                            !(size_class = size_class_get(&local->size_classes, length)))))
    return STATUS_DECLINED;
  struct cached *block = slab_take(&cache->records);
  *block = (struct cached){.requested = request->bytes,
                           .local = local,
                           .tag = request->tag,
                           .uncacheable = request->uncacheable};
  uint64_t excess = overflow(cache, request->bytes);
  spin_unlock(&cache->lock);
  if (excess) (void)cache_release(cache, excess, 0);
  int status = create(cache, block, length, budget_headroom(cache->budget, request->effort));
  struct driver_page *page = NULL;
  if (status == STATUS_OK && size_class)
    status = admit(cache, local, block->address, length, &page);
  else
    spin_lock(&cache->lock);
  if (status == STATUS_OK) *address = block->address;
  if (status != STATUS_OK || (size_class && !page)) {
    slab_give(&cache->records, block);
    return status;
  }
  if (page) block->run = run_join(&cache->pages, page, size_class);
  bool scatters = page && note_pinning(cache, page);
  cached_enter(cache, block);
  if (!scatters) return STATUS_OK;
  spin_unlock(&cache->lock);
  (void)cache_release(cache, UINT64_MAX, 0);
  spin_lock(&cache->lock);
  return STATUS_OK;
}

int cache_allocate(struct cache *cache, const struct request *request, uint64_t *address) {
  if (request->bytes > cache->budget->settings.total) return STATUS_FULL;
  int status = STATUS_OK;
  spin_lock(&cache->lock);
  uint64_t most = longest_length(cache, request);
  struct cached *block = reuse(cache, request, most);
  if (block) {
    block->requested = request->bytes;
    block->serial = 0;
    block->tag = request->tag;
    block->uncacheable = request->uncacheable;
    cached_reuse(cache, block);
    *address = block->address;
  } else {
    /* A new small block is rounded, so that more requests can use it later. */
    uint64_t natural = plain_block_bytes(request->bytes);
    uint64_t length = is_small(natural) && !budget_is_crowded(cache->budget) ? most : natural;
    status = grow(cache, request, length, address);
    if (status == STATUS_FULL && length > natural) status = grow(cache, request, natural, address);
  }
  cache->allocations += status == STATUS_OK;
  spin_unlock(&cache->lock);
  return status;
}

int cache_add_forwarded(struct cache *cache, struct forwarded *allocation) {
  struct driver_page *page = NULL;
  int status = admit(cache, allocation->cache, allocation->key, allocation->charged, &page);
  if (page) driver_page_count(&cache->pages, page, (uint32_t)allocation->charged, 0);
  spin_unlock(&cache->lock);
  allocation->on_page = page ? (uint32_t)allocation->charged : 0;
  allocation->charged = 0;
  return status;
}

void cache_remove_forwarded(struct cache *cache, const struct forwarded *allocation) {
  spin_lock(&cache->lock);
  struct driver_page *page = driver_page_at(&cache->pages, allocation->key);
  driver_page_count(&cache->pages, page, -allocation->on_page, 0);
  budget_return(cache->budget, driver_page_remove(&cache->pages, page, allocation->on_page));
  spin_unlock(&cache->lock);
}
