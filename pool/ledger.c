#include "pool/ledger.h"

void ledger_init(struct ledger *ledger, struct budget *budget) {
  *ledger = (struct ledger){.budget = budget};
  lock_init(&ledger->lock);
  stock_init(&ledger->records, sizeof(struct holding));
}

void ledger_destroy(struct ledger *ledger) {
  for (int kind = 0; kind < HOLDING_KINDS; kind++) index_destroy(&ledger->holdings[kind]);
  stock_destroy(&ledger->records);
}

static void drop(struct ledger *ledger, struct holding *holding) {
  if (holding->pages) {
    struct holding *reference = holding;
    holding = reference->pages;
    stock_give(&ledger->records, reference);
  }
  if (--holding->references) return;
  ledger->live -= holding->bytes;
  ledger->frees++;
  if (ledger->on_end) ledger->on_end(ledger->budget->device, holding);
  budget_return(ledger->budget, holding->charged);
  stock_give(&ledger->records, holding);
}

/* An entry with the same key is one whose end was not seen. */
static void enter(struct ledger *ledger, enum holding_kind kind, struct holding *holding) {
  struct holding *stale = index_remove(&ledger->holdings[kind], holding->key);
  if (stale) drop(ledger, stale);
  if (index_reserve(&ledger->holdings[kind]))
    index_put(&ledger->holdings[kind], holding->key, holding);
  else
    drop(ledger, holding);
}

void ledger_add(struct ledger *ledger, enum holding_kind kind, struct holding holding) {
  budget_confirm(ledger->budget, holding.charged);
  lock(&ledger->lock);
  if (stock_reserve(&ledger->records, 1)) {
    struct holding *record = stock_take(&ledger->records);
    *record = holding;
    record->references = 1;
    ledger->live += holding.bytes;
    ledger->allocations++;
    enter(ledger, kind, record);
  } else {
    budget_refund(ledger->budget, holding.charged);
  }
  unlock(&ledger->lock);
}

struct holding *ledger_open(struct ledger *ledger, enum holding_kind kind, uint64_t key) {
  lock(&ledger->lock);
  struct holding *holding = index_remove(&ledger->holdings[kind], key);
  unlock(&ledger->lock);
  return holding;
}

void ledger_close(struct ledger *ledger, enum holding_kind kind, struct holding *holding,
                  bool freed) {
  lock(&ledger->lock);
  /* A handle that was retained again has one release more to come. */
  if (freed && holding->retains) {
    holding->retains--;
    freed = false;
  }
  if (freed)
    drop(ledger, holding);
  else
    enter(ledger, kind, holding);
  unlock(&ledger->lock);
}

static void refer(struct ledger *ledger, enum holding_kind kind, uint64_t key, uint64_t bytes,
                  struct holding *to) {
  if (!to || !stock_reserve(&ledger->records, 1)) return;
  struct holding *reference = stock_take(&ledger->records);
  *reference = (struct holding){.key = key, .bytes = bytes, .pages = to->pages ? to->pages : to};
  reference->pages->references++;
  enter(ledger, kind, reference);
}

void ledger_map(struct ledger *ledger, uint64_t address, uint64_t bytes, uint64_t handle) {
  lock(&ledger->lock);
  refer(ledger, HOLDING_MAPPING, address, bytes,
        index_get(&ledger->holdings[HOLDING_PAGES], handle));
  unlock(&ledger->lock);
}

void ledger_unmap(struct ledger *ledger, uint64_t address, uint64_t bytes) {
  struct index *mappings = &ledger->holdings[HOLDING_MAPPING];
  lock(&ledger->lock);
  for (uint64_t end = address + bytes; address < end && mappings->count;) {
    struct holding *mapping = index_remove(mappings, address);
    address += mapping ? mapping->bytes : SLOT_BYTES;
    if (mapping) drop(ledger, mapping);
  }
  unlock(&ledger->lock);
}

void ledger_retain(struct ledger *ledger, uint64_t address, uint64_t handle) {
  lock(&ledger->lock);
  struct holding *known = index_get(&ledger->holdings[HOLDING_PAGES], handle);
  if (known)
    known->retains++;
  else
    refer(ledger, HOLDING_PAGES, handle, 0, index_get(&ledger->holdings[HOLDING_MAPPING], address));
  unlock(&ledger->lock);
}

struct forgetting {
  struct ledger *ledger;
  const void *context;
};

static bool forget(void *value, void *argument) {
  const struct forgetting *forgetting = argument;
  if (((const struct holding *)value)->context != forgetting->context) return false;
  drop(forgetting->ledger, value);
  return true;
}

void ledger_forget_context(struct ledger *ledger, void *context) {
  lock(&ledger->lock);
  for (int kind = 0; kind < HOLDING_KINDS; kind++)
    index_sweep(&ledger->holdings[kind], forget, &(struct forgetting){ledger, context});
  unlock(&ledger->lock);
}

void ledger_count(struct ledger *ledger, struct totals *totals) {
  lock(&ledger->lock);
  totals->live += ledger->live;
  totals->allocations += ledger->allocations;
  totals->frees += ledger->frees;
  unlock(&ledger->lock);
}

/* Pages with several references are shared out among them. */
static bool add_to_tag(void *value, void *live) {
  const struct holding *holding = value;
  if (holding->pages) holding = holding->pages;
  ((uint64_t *)live)[holding->tag] += holding->bytes / holding->references;
  return false;
}

void ledger_count_tags(struct ledger *ledger, uint64_t live[BLOCK_TAGS]) {
  lock(&ledger->lock);
  for (int kind = 0; kind < HOLDING_KINDS; kind++)
    index_sweep(&ledger->holdings[kind], add_to_tag, live);
  unlock(&ledger->lock);
}
