/* The ledger: the forwarded blocks and arrays, which the driver allocated for the program.
 * Thread-safe. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/base/lock.h"
#include "pool/base/slab.h"
#include "pool/cache/cache.h"

struct ledger {
  pthread_mutex_t lock;
  struct cache *cache; /* counts the pages of small blocks; its lock is taken after `lock` */
  struct hash_table entries[FORWARDED_PAGE]; /* by key: one table of blocks, one of arrays */
  struct slab records;
  uint64_t live, allocations, frees;
};

void ledger_init(struct ledger *ledger, struct cache *cache);
void ledger_destroy(struct ledger *ledger);

/* Records an allocation, whose charge is refunded when it ends. If the host has no memory, refunds
 * the charge at once and returns false. */
bool ledger_add(struct ledger *ledger, const struct forwarded *allocation);

/* As pool_take_forwarded and pool_end_forwarded. */
struct forwarded *ledger_take(struct ledger *ledger, enum forwarded_kind kind, uint64_t key);
void ledger_end(struct ledger *ledger, struct forwarded *entry, bool freed);

void ledger_close_context(struct ledger *ledger, const void *context);

/* Both add the ledger's figures to those that the caller passes in. */
void ledger_count(struct ledger *ledger, struct totals *totals);
void ledger_count_tags(struct ledger *ledger, uint64_t live[BLOCK_TAGS]);
