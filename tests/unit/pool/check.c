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

const char *check_index(const struct index *index) {
  size_t count = 0;
  for (size_t i = 0; i < index->capacity; i++) {
    const struct index_entry *entry = &index->entries[i];
    count += entry->value != NULL;
    RULE(!entry->value || index_get(index, entry->key) == entry->value, "index: each key is found");
  }
  RULE(count == index->count && (!count || count < index->capacity), "index: the count is right");
  return NULL;
}

const char *check_fences(const struct fences *fences) {
  RULE(fences->retired <= fences->sealed && fences->sealed - fences->retired <= fences->capacity,
       "fences: the ring holds every outstanding ticket");
  RULE(!fences->open || fences->open == fences->sealed + 1, "fences: the open ticket is the next");
  RULE(!fences->flags || !(*fences->flags & fences->flag) == !fences->open,
       "fences: the flag is up while a ticket is open");
  uint64_t forwarded = fences->open_forwarded;
  for (uint64_t ticket = fences->retired + 1; ticket <= fences->sealed; ticket++) {
    const struct fence *fence = &fences->ring[ticket & (fences->capacity - 1)];
    RULE(fence->event, "fences: each sealed ticket has an event");
    forwarded += fence->forwarded;
  }
  RULE(forwarded == fences->forwarded, "fences: forwarded bytes add up");
  return NULL;
}

struct cache_sums {
  uint64_t bytes[CACHED_IDLE + 1];
  size_t blocks[CACHED_IDLE + 1];
  uint64_t requested, slack;
};

static const char *sum_blocks(const struct cache *cache, struct cache_sums *sums) {
  for (size_t i = 0; i < cache->blocks.capacity; i++) {
    const struct cached *block = cache->blocks.entries[i].value;
    if (!block) continue;
    RULE(block->address == cache->blocks.entries[i].key, "cache: blocks are keyed by address");
    RULE(block->state != CACHED_LEAVING, "cache: no free is left half done");
    RULE(block->state == CACHED_LIVE || !block->exported, "cache: no exported block is kept");
    RULE(block->entry.bytes >= cache_natural_bytes(block->requested),
         "cache: blocks are long enough");
    sums->bytes[block->state] += block->entry.bytes;
    sums->blocks[block->state]++;
    if (block->state != CACHED_LIVE) continue;
    sums->requested += block->requested;
    sums->slack += block->entry.bytes - cache_natural_bytes(block->requested);
  }
  return NULL;
}

static const char *check_home(const struct home *home, size_t *idle, size_t *pending) {
  size_t binned = 0;
  size_t queued = 0;
  RULES(check_bins(&home->idle, idle));
  RULES(check_bins(&home->pending, &binned));
  for (struct link *link = home->queue.next; link != &home->queue; link = link->next, queued++) {
    const struct cached *block = OWNER(link, struct cached, order);
    RULE(block->state == CACHED_PENDING && block->home == home &&
             block->ticket <= home->fences.sealed,
         "cache: a home queues its own fenced blocks");
  }
  RULE(queued == home->queued && queued == binned, "cache: pending blocks are queued and binned");
  *pending += queued;
  return check_fences(&home->fences);
}

const char *check_cache(const struct cache *cache) {
  struct cache_sums sums = {0};
  RULES(check_index(&cache->blocks));
  RULES(sum_blocks(cache, &sums));
  size_t idle = 0;
  size_t pending = 0;
  size_t aging = 0;
  uint64_t unsettled = 0;
  for (struct link *link = cache->homes.next; link != &cache->homes; link = link->next) {
    RULES(check_home(OWNER(link, struct home, member), &idle, &pending));
    unsettled += OWNER(link, struct home, member)->unsettled;
  }
  for (struct link *link = cache->ages.next; link != &cache->ages; link = link->next, aging++)
    RULE(OWNER(link, struct cached, order)->state == CACHED_IDLE, "cache: only idle blocks age");
  RULE(idle == sums.blocks[CACHED_IDLE] && idle == aging, "cache: idle blocks are binned and age");
  RULE(pending == sums.blocks[CACHED_PENDING], "cache: each pending block is in its home");
  RULE(cache->live == sums.requested && cache->live <= cache->peak_live,
       "cache: live bytes add up");
  RULE(cache->idle == sums.bytes[CACHED_IDLE], "cache: idle bytes add up");
  RULE(cache->pending == sums.bytes[CACHED_PENDING] + unsettled, "cache: pending bytes add up");
  RULE(cache->held == sums.bytes[CACHED_LIVE] + sums.bytes[CACHED_PENDING] + cache->idle,
       "cache: held bytes add up");
  RULE(cache->slack == sums.slack, "cache: slack adds up");
  RULE(cache->slack < cache->budget->total / 100, "cache: slack is under 1% of the card");
  return NULL;
}

/* Pages with several references are counted through the ledger's sum of live bytes instead. */
static const char *check_ledger(const struct ledger *ledger, uint64_t *charged, bool *exact) {
  for (int kind = 0; kind < HOLDING_KINDS; kind++) {
    const struct index *index = &ledger->holdings[kind];
    RULES(check_index(index));
    for (size_t i = 0; i < index->capacity; i++) {
      const struct holding *holding = index->entries[i].value;
      if (!holding) continue;
      RULE((holding->pages ? holding->pages : holding)->references,
           "ledger: entries are referred to");
      *charged += holding->charged;
      if (holding->pages) *exact = false;
    }
  }
  return NULL;
}

const char *check_pool(const struct pool *pool) {
  uint64_t held = pool->cache.held;
  uint64_t spilled = 0;
  bool exact = true;
  RULES(check_cache(&pool->cache));
  RULES(check_arena(&pool->arena, &held, &spilled));
  RULES(check_ledger(&pool->ledger, &held, &exact));
  for (struct link *link = pool->cache.homes.next; link != &pool->cache.homes; link = link->next)
    held += OWNER(link, struct home, member)->unsettled;
  const struct budget *budget = &pool->budget;
  RULE(exact ? budget->held == held : budget->held >= held, "budget: held bytes add up");
  RULE(budget->spilled == spilled, "budget: spilled bytes add up");
  RULE(budget->held <= budget->limit, "budget: the limit is kept");
  RULE(budget->spilled <= budget->spill_limit, "budget: the spill limit is kept");
  return NULL;
}
