/* The page table: from any address to its mapping and its block, in constant time.
 *
 * It has one *slot* for each 2 MiB of addresses, in leaves of 8 GiB that are made on demand. Each
 * leaf also has a radix tree of the blocks that start in it. The tree holds a pointer to the field
 * of a block's record that has the block's address. Used under its owner's lock, except for
 * page_table_leaf, page_table_mapping and page_table_guess_block. */
#pragma once

#include "pool/base/slab.h"
#include "pool/units.h"

enum {
  LEAF_BITS = 33,
  LEAF_SLOTS = 1 << (LEAF_BITS - 21),
  LEAVES = 1 << (49 - LEAF_BITS), /* no driver hands out higher addresses */
};

#define ADDRESS_MAX ((uint64_t)LEAVES << LEAF_BITS)

struct mapping;

/* Null, a block, or a node with its lowest bit set. */
typedef void *_Atomic tree_entry;

struct leaf {
  tree_entry blocks;
  struct leaf *next;
  struct mapping *_Atomic slots[LEAF_SLOTS];
  uint16_t users[LEAF_SLOTS]; /* blocks that start or end in the slot */
  /* By budget_time: when the slot was mapped, or when a block or its guard last left the slot. */
  uint32_t freed_at[LEAF_SLOTS];
};

struct page_table {
  struct leaf *_Atomic *leaves; /* LEAVES of them, mostly never touched */
  struct leaf *all_leaves;
  struct slab nodes;
};

/* False if the host has no memory. */
bool page_table_init(struct page_table *table);
void page_table_destroy(struct page_table *table);

/* Makes the leaves for these addresses. False if they are too high, or the host has no memory. */
bool page_table_cover(struct page_table *table, uint64_t address, uint64_t bytes);

static inline struct leaf *page_table_leaf(const struct page_table *table, uint64_t address) {
  uint64_t number = address >> LEAF_BITS;
  return number < LEAVES ? atomic_load_explicit(&table->leaves[number], memory_order_acquire)
                         : NULL;
}

static inline size_t slot_number(uint64_t address) { return address / SLOT_BYTES % LEAF_SLOTS; }

/* Null if nothing is mapped there. */
static inline struct mapping *page_table_mapping(const struct page_table *table, uint64_t address) {
  const struct leaf *leaf = page_table_leaf(table, address);
  return leaf ? atomic_load_explicit(&leaf->slots[slot_number(address)], memory_order_relaxed)
              : NULL;
}

/* Set the mapping, or `freed_at`, of every slot in a span. Both need page_table_cover first. */
void page_table_fill(struct page_table *table, uint64_t address, uint64_t bytes,
                     struct mapping *mapping);
void page_table_stamp(struct page_table *table, uint64_t address, uint64_t bytes, uint32_t time);

/* Makes the next page_table_add_block succeed. False if the host has no memory. */
bool page_table_reserve(struct page_table *table);
/* `*address` must have a leaf, and must not change until the block is removed. */
void page_table_add_block(struct page_table *table, uint64_t *address);
void page_table_remove_block(struct page_table *table, uint64_t address);

/* The last block that starts at or before a mapped address, or null. */
uint64_t *page_table_block_before(const struct page_table *table, uint64_t address);

/* Needs no lock. Finds the block that starts at the address, if there is one. Otherwise the result
 * is null or some other record, perhaps a freed one, so the caller must check it. */
uint64_t *page_table_guess_block(const struct page_table *table, uint64_t address);
