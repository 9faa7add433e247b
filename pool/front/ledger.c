#include "pool/front/ledger.h"

void ledger_init(struct ledger *ledger, struct cache *cache) {
  *ledger = (struct ledger){.cache = cache};
  lock_init(&ledger->lock);
  slab_init(&ledger->records, sizeof(struct forwarded));
}

void ledger_destroy(struct ledger *ledger) {
  for (int kind = 0; kind < FORWARDED_PAGE; kind++) hash_table_destroy(&ledger->entries[kind]);
  slab_destroy(&ledger->records);
}

static void refund(struct ledger *ledger, const struct forwarded *entry) {
  if (entry->on_page) cache_remove_forwarded(ledger->cache, entry);
  budget_return(ledger->cache->budget, entry->charged);
}

static void drop(struct ledger *ledger, struct forwarded *entry) {
  ledger->live -= entry->bytes;
  ledger->frees++;
  budget_note_end(ledger->cache->budget, entry->key, entry->bytes, entry->tag);
  refund(ledger, entry);
  slab_give(&ledger->records, entry);
}

/* An entry with the same key is one whose end was not seen. */
static bool enter(struct ledger *ledger, struct forwarded *entry) {
  struct hash_table *table = &ledger->entries[entry->kind];
  struct forwarded *stale = hash_table_remove(table, entry->key);
  if (stale) drop(ledger, stale);
  bool has_room = hash_table_reserve(table);
  if (has_room)
    hash_table_put(table, entry->key, entry);
  else
    drop(ledger, entry);
  return has_room;
}

bool ledger_add(struct ledger *ledger, const struct forwarded *allocation) {
  lock(&ledger->lock);
  bool recorded = slab_reserve(&ledger->records, 1);
  if (recorded) {
    struct forwarded *entry = slab_take(&ledger->records);
    *entry = *allocation;
    ledger->live += entry->bytes;
    ledger->allocations++;
    recorded = enter(ledger, entry);
  } else {
    refund(ledger, allocation);
  }
  unlock(&ledger->lock);
  return recorded;
}

struct forwarded *ledger_take(struct ledger *ledger, enum forwarded_kind kind, uint64_t key) {
  lock(&ledger->lock);
  struct forwarded *entry = hash_table_remove(&ledger->entries[kind], key);
  unlock(&ledger->lock);
  return entry;
}

void ledger_end(struct ledger *ledger, struct forwarded *entry, bool freed) {
  lock(&ledger->lock);
  if (freed)
    drop(ledger, entry);
  else
    (void)enter(ledger, entry);
  unlock(&ledger->lock);
}

struct closing {
  struct ledger *ledger;
  const void *context;
};

static bool drop_if_closing(void *entry, void *argument) {
  const struct closing *closing = argument;
  if (((const struct forwarded *)entry)->context != closing->context) return false;
  drop(closing->ledger, entry);
  return true;
}

static void sweep(struct ledger *ledger, bool (*visit)(void *, void *), void *argument) {
  lock(&ledger->lock);
  for (int kind = 0; kind < FORWARDED_PAGE; kind++)
    hash_table_sweep(&ledger->entries[kind], visit, argument);
  unlock(&ledger->lock);
}

void ledger_close_context(struct ledger *ledger, const void *context) {
  sweep(ledger, drop_if_closing, &(struct closing){ledger, context});
}

void ledger_count(struct ledger *ledger, struct totals *totals) {
  lock(&ledger->lock);
  totals->live += ledger->live;
  totals->live_forwarded += ledger->live;
  totals->allocations += ledger->allocations;
  totals->frees += ledger->frees;
  unlock(&ledger->lock);
}

static bool add_to_tag(void *value, void *live) {
  const struct forwarded *entry = value;
  ((uint64_t *)live)[entry->tag] += entry->bytes;
  return false;
}

void ledger_count_tags(struct ledger *ledger, uint64_t live[BLOCK_TAGS]) {
  sweep(ledger, add_to_tag, live);
}
