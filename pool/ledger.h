/* The memory that the driver allocated for the program itself, so that the budget counts it too.
 *
 * Each entry has a kind and a key, and goes when its last reference does. Thread-safe. */
#pragma once

#include "pool/base/hash_table.h"
#include "pool/base/lock.h"
#include "pool/base/slab.h"
#include "pool/block.h"
#include "pool/budget.h"

enum holding_kind {
  HOLDING_BLOCK,   /* keyed by address */
  HOLDING_ARRAY,   /* by handle */
  HOLDING_PAGES,   /* by handle */
  HOLDING_MAPPING, /* by address; takes no memory, but keeps its pages */
  HOLDING_KINDS
};

struct holding {
  uint64_t key;
  uint64_t bytes;
  uint64_t charged;
  void *context;         /* that takes it along when it is destroyed, or null */
  struct holding *pages; /* if not null, this entry is only a reference to that one */
  uint32_t references;
  uint32_t retains; /* of the same handle, each with a release of its own to come */
  uint8_t tag;
};

struct ledger {
  pthread_mutex_t lock;
  struct budget *budget;
  struct index holdings[HOLDING_KINDS];
  struct stock records;
  uint64_t live, allocations, frees;
  /* Null, or told under the lock when the last reference to some memory has gone. */
  void (*on_end)(void *device, const struct holding *holding);
};

void ledger_init(struct ledger *ledger, struct budget *budget);
void ledger_destroy(struct ledger *ledger);

/* Takes over a charge of `holding.charged`. If the host has no memory, it goes uncounted. */
void ledger_add(struct ledger *ledger, enum holding_kind kind, struct holding holding);

/* Takes the entry out before the driver frees it, since the key may then be reused at once. Null if
 * there is none. Hand the result to ledger_close, and say whether the driver did free it. */
struct holding *ledger_open(struct ledger *ledger, enum holding_kind kind, uint64_t key);
void ledger_close(struct ledger *ledger, enum holding_kind kind, struct holding *holding,
                  bool freed);

/* The program has mapped, or unmapped, pages of its own. */
void ledger_map(struct ledger *ledger, uint64_t address, uint64_t bytes, uint64_t handle);
void ledger_unmap(struct ledger *ledger, uint64_t address, uint64_t bytes);
/* It has got a new handle for the pages that are mapped at an address. */
void ledger_retain(struct ledger *ledger, uint64_t address, uint64_t handle);

void ledger_forget_context(struct ledger *ledger, void *context);

/* Both add to what is there. */
void ledger_count(struct ledger *ledger, struct totals *totals);
void ledger_count_tags(struct ledger *ledger, uint64_t live[BLOCK_TAGS]);
