#include "tests/unit/pool/check.h"

static unsigned expected_bin(uint64_t bytes) {
  unsigned row = (unsigned)(63 - __builtin_clzll(bytes / 512));
  return row * BINS_PER_ROW + (unsigned)(bytes / (UINT64_C(64) << row)) - BINS_PER_ROW;
}

const char *check_bins(const struct bins *bins, size_t *entries) {
  for (unsigned row = 0; row < BIN_ROWS; row++)
    RULE((bins->rows >> row & 1) == (bins->columns[row] != 0), "bins: row bits match the columns");
  for (unsigned bin = 0; bin < BIN_ROWS * BINS_PER_ROW; bin++) {
    struct link *link = bins->first[bin];
    RULE((bins->columns[bin / BINS_PER_ROW] >> bin % BINS_PER_ROW & 1) == (link != NULL),
         "bins: a bit is set for each bin with entries");
    for (; link; link = link->next == bins->first[bin] ? NULL : link->next, ++*entries) {
      RULE(link->next->previous == link, "bins: rings are linked both ways");
      RULE(expected_bin(OWNER(link, struct bin_entry, link)->bytes) == bin,
           "bins: each entry is in the bin of its size");
    }
  }
  return NULL;
}

const char *check_hash_table(const struct hash_table *table) {
  size_t count = 0;
  for (size_t i = 0; i < table->capacity; i++) {
    const struct hash_table_entry *entry = &table->entries[i];
    count += entry->value != NULL;
    RULE(!entry->value || hash_table_get(table, entry->key) == entry->value,
         "hash table: each key is found");
  }
  RULE(count == table->count && (!count || count < table->capacity),
       "hash table: the count is right");
  return NULL;
}

const char *check_fences(const struct fences *fences) {
  RULE(fences->retired <= fences->sealed && fences->sealed <= fences->last &&
           fences->end - fences->oldest <= fences->capacity,
       "fences: the ring holds every outstanding fence");
  RULE(!fences->open || (fences->open == fences->last && fences->open > fences->sealed),
       "fences: the open seqno is the newest");
  RULE(!fences->flags || !fences->open || *fences->flags & fences->flag,
       "fences: the flag is up while a seqno is open");
  uint64_t forwarded = fences->open_forwarded;
  uint64_t seqno = fences->retired;
  for (size_t place = fences->oldest; place < fences->end; place++) {
    const struct fence *fence = &fences->ring[place & (fences->capacity - 1)];
    RULE(fence->event && fence->seqno > seqno, "fences: each has an event and a higher seqno");
    seqno = fence->seqno;
    forwarded += fence->forwarded;
  }
  RULE(seqno == fences->sealed, "fences: the newest covers all that is sealed");
  RULE(forwarded == fences->forwarded, "fences: forwarded bytes add up");
  return NULL;
}

struct cache_sums {
  uint64_t bytes[CACHED_IDLE + 1];
  size_t blocks[CACHED_IDLE + 1];
  uint64_t requested, slack;
  uint64_t large[CACHED_IDLE + 1];
};

static const char *sum_blocks(const struct cache *cache, struct cache_sums *sums) {
  for (size_t i = 0; i < cache->blocks.capacity; i++) {
    const struct cached *block = cache->blocks.entries[i].value;
    if (!block) continue;
    RULE(block->address == cache->blocks.entries[i].key, "cache: blocks are keyed by address");
    RULE(block->state != CACHED_LEAVING, "cache: no free is left half done");
    RULE(block->state == CACHED_LIVE || !block->uncacheable, "cache: no uncacheable block is kept");
    RULE(block->entry.bytes >= plain_block_bytes(block->requested),
         "cache: blocks are long enough");
    sums->bytes[block->state] += block->entry.bytes;
    sums->blocks[block->state]++;
    RULE(!block->run == !is_small(block->entry.bytes), "cache: small blocks are in runs");
    RULE(!block->run ||
             SLOT_BYTES / block->entry.bytes == SLOT_BYTES / plain_block_bytes(block->requested),
         "cache: a page holds as many blocks as it would bare");
    if (!block->run) sums->large[block->state] += block->entry.bytes;
    if (block->state != CACHED_LIVE) continue;
    sums->requested += block->requested;
    sums->slack += block->entry.bytes - plain_block_bytes(block->requested);
  }
  return NULL;
}

static const char *check_context(const struct context_cache *local, size_t *idle, size_t *pending) {
  size_t binned = 0;
  size_t queued = 0;
  RULES(check_bins(&local->idle, idle));
  RULES(check_bins(&local->pending, &binned));
  for (struct link *link = local->queue.next; link != &local->queue; link = link->next, queued++) {
    const struct cached *block = OWNER(link, struct cached, queued);
    RULE(block->state == CACHED_PENDING && block->local == local &&
             block->seqno <= local->fences.sealed,
         "cache: a context queues its own fenced blocks");
  }
  RULE(queued == local->queued && queued == binned, "cache: pending blocks are queued and binned");
  *pending += queued;
  return check_fences(&local->fences);
}

static const char *check_driver_page(const struct driver_page *page, size_t *idle) {
  uint64_t bytes = 0;
  for (struct link *member = page->runs.next; member != &page->runs; member = member->next) {
    const struct run *run = OWNER(member, struct run, member);
    RULE(list_is_empty(&run->idle) || run->size_class->levels >> run->level & 1,
         "cache: a run with an idle block is listed");
    for (struct link *link = run->idle.next; link != &run->idle; link = link->next, ++*idle)
      bytes += OWNER(link, struct bin_entry, link)->bytes;
  }
  RULE(page->idle == bytes && page->bytes && page->live + bytes <= page->bytes &&
           page->bytes <= SLOT_BYTES,
       "cache: a page's blocks add up");
  return NULL;
}

static const char *check_driver_pages(const struct driver_pages *pages, size_t *idle) {
  uint64_t idle_bytes = 0;
  uint64_t reclaimable = 0;
  for (size_t i = 0; i < pages->by_address.capacity; i++) {
    const struct driver_page *page = pages->by_address.entries[i].value;
    if (!page) continue;
    RULES(check_driver_page(page, idle));
    if (page->idle == page->bytes) idle_bytes += SLOT_BYTES;
    reclaimable += page->live ? page->bytes - page->live : SLOT_BYTES;
  }
  RULE(pages->idle == idle_bytes && pages->reclaimable == reclaimable, "cache: pages add up");
  return NULL;
}

static const char *check_cache(const struct cache *cache, uint64_t *charged) {
  struct cache_sums sums = {0};
  RULES(check_hash_table(&cache->blocks));
  RULES(sum_blocks(cache, &sums));
  size_t idle = 0;
  size_t pending = 0;
  size_t aging = 0;
  uint64_t unsettled = 0;
  RULES(check_driver_pages(&cache->pages, &idle));
  for (struct link *link = cache->contexts.next; link != &cache->contexts; link = link->next) {
    RULES(check_context(OWNER(link, struct context_cache, member), &idle, &pending));
    unsettled += OWNER(link, struct context_cache, member)->unsettled;
  }
  for (struct link *link = cache->ages.next; link != &cache->ages; link = link->next, aging++)
    RULE(OWNER(link, struct cached, queued)->state == CACHED_IDLE, "cache: only idle blocks age");
  RULE(idle == sums.blocks[CACHED_IDLE] && idle == aging, "cache: idle blocks are binned and age");
  RULE(pending == sums.blocks[CACHED_PENDING], "cache: each pending block is in its context");
  RULE(cache->live == sums.requested && cache->live <= cache->peak_live,
       "cache: live bytes add up");
  RULE(cache->idle == sums.bytes[CACHED_IDLE], "cache: idle bytes add up");
  RULE(cache->pending == sums.bytes[CACHED_PENDING] + unsettled, "cache: pending bytes add up");
  RULE(cache->held == sums.bytes[CACHED_LIVE] + sums.bytes[CACHED_PENDING] + cache->idle,
       "cache: held bytes add up");
  RULE(cache->large_idle == sums.large[CACHED_IDLE] && cache->unsettled == unsettled &&
           cache->large_freed == cache->large_idle + sums.large[CACHED_PENDING],
       "cache: large blocks add up");
  *charged = sums.large[CACHED_LIVE] + cache->large_freed + unsettled +
             cache->pages.by_address.count * SLOT_BYTES;
  RULE(cache->slack == sums.slack, "cache: slack adds up");
  RULE(cache->slack < cache->budget->settings.total / 100, "cache: slack is under 1% of the card");
  return NULL;
}

static const char *check_ledger(const struct ledger *ledger, uint64_t *charged) {
  for (int kind = 0; kind < FORWARDED_PAGE; kind++) {
    const struct hash_table *table = &ledger->entries[kind];
    RULES(check_hash_table(table));
    for (size_t i = 0; i < table->capacity; i++) {
      const struct forwarded *entry = table->entries[i].value;
      if (entry) *charged += entry->charged;
    }
  }
  return NULL;
}

const char *check_pool(const struct pool *pool) {
  uint64_t held = 0;
  RULES(check_cache(&pool->cache, &held));
  RULES(check_arena(&pool->arena));
  RULES(check_paging(&pool->pager, &held));
  RULES(check_ledger(&pool->ledger, &held));
  const struct budget *budget = &pool->budget;
  RULE(budget->held == held, "budget: held bytes add up");
  RULE(budget->held <=
           plus(budget->settings.limit,
                pool->cache.pages.by_address.count || pool->cache.unsettled ? SLOT_BYTES : 0),
       "budget: the limit is kept");
  RULE(budget->spilled <= plus(budget->settings.spill, pool->pager.moved ? TRANSIT : 0) ||
           pool->arena.pages.split_off,
       "budget: the spill limit is kept");
  return NULL;
}
