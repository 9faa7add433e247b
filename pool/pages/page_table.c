#include "pool/pages/page_table.h"

#include <stdlib.h>

/* Four levels of nodes lead from a leaf down to BLOCK_ALIGNMENT. */
enum { DIGIT_BITS = 6, FAN_OUT = 1 << DIGIT_BITS, LEVELS = 4 };

/* A block sits as near the root as it can: a node is made only when two blocks need the same
 * entry. */
struct node {
  uint64_t present; /* a bit for each child that is not null */
  tree_entry children[FAN_OUT];
};

static void *load(const tree_entry *entry) {
  return atomic_load_explicit(entry, memory_order_acquire);
}

static void store(tree_entry *entry, void *value) {
  atomic_store_explicit(entry, value, memory_order_release);
}

static struct node *as_node(void *value) {
  return (uintptr_t)value & 1 ? (struct node *)(void *)((char *)value - 1) : NULL;
}

static unsigned digit(uint64_t address, int level) {
  return (unsigned)(address >> (LEAF_BITS - DIGIT_BITS * (level + 1))) % FAN_OUT;
}

static uint64_t bit(unsigned number) { return UINT64_C(1) << number; }

bool page_table_init(struct page_table *table) {
  *table = (struct page_table){.leaves = calloc(LEAVES, sizeof *table->leaves)};
  slab_init(&table->nodes, sizeof(struct node));
  return table->leaves;
}

void page_table_destroy(struct page_table *table) {
  for (struct leaf *leaf = NULL; (leaf = table->all_leaves); free(leaf))
    table->all_leaves = leaf->next;
  free(table->leaves);
  slab_destroy(&table->nodes);
}

bool page_table_cover(struct page_table *table, uint64_t address, uint64_t bytes) {
  uint64_t last = plus(address, bytes - 1) >> LEAF_BITS;
  for (uint64_t number = address >> LEAF_BITS; last < LEAVES && number <= last; number++) {
    if (table->leaves[number]) continue;
    struct leaf *leaf = calloc(1, sizeof *leaf);
    if (!leaf) return false;
    leaf->next = table->all_leaves;
    table->leaves[number] = table->all_leaves = leaf;
  }
  return last < LEAVES;
}

void page_table_fill(struct page_table *table, uint64_t address, uint64_t bytes,
                     struct mapping *mapping) {
  for (uint64_t at = address; at < address + bytes; at += SLOT_BYTES)
    atomic_store_explicit(&page_table_leaf(table, at)->slots[slot_number(at)], mapping,
                          memory_order_relaxed);
}

void page_table_stamp(struct page_table *table, uint64_t address, uint64_t bytes, uint32_t time) {
  for (uint64_t last = address + bytes - 1; address <= last;) {
    uint32_t *stamps = page_table_leaf(table, address)->freed_at;
    uint64_t last_in_leaf = lesser(last, address | (bit(LEAF_BITS) - 1));
    for (size_t i = slot_number(address), end = slot_number(last_in_leaf) + 1; i < end; i++)
      stamps[i] = time; // NOLINT(clang-analyzer-core.NullDereference): it is covered
    address = last_in_leaf + 1;
  }
}

bool page_table_reserve(struct page_table *table) { return slab_reserve(&table->nodes, LEVELS); }

void page_table_add_block(struct page_table *table, uint64_t *address) {
  tree_entry *entry = &page_table_leaf(table, *address)->blocks;
  void *value = NULL;
  for (int level = 0; (value = load(entry)); level++) {
    struct node *node = as_node(value);
    if (!node) { /* the other block moves down, and is never out of a reader's sight */
      unsigned other = digit(*(const uint64_t *)value, level);
      node = slab_take(&table->nodes);
      node->present = bit(other);
      store(&node->children[other], value);
      store(entry, (char *)node + 1);
    }
    entry = &node->children[digit(*address, level)];
    if (!load(entry)) node->present |= bit(digit(*address, level));
  }
  store(entry, address);
}

void page_table_remove_block(struct page_table *table, uint64_t address) {
  tree_entry *path[LEVELS + 1] = {&page_table_leaf(table, address)->blocks};
  int level = 0;
  for (struct node *node = NULL; level < LEVELS && (node = as_node(load(path[level]))); level++)
    path[level + 1] = &node->children[digit(address, level)];
  store(path[level], NULL);
  while (level-- > 0) {
    struct node *node = as_node(load(path[level]));
    if ((node->present &= ~bit(digit(address, level)))) return;
    store(path[level], NULL);
    slab_give(&table->nodes, node);
  }
}

static uint64_t *last_block(void *value, uint64_t address, int level) {
  const struct node *node = as_node(value);
  if (!node) return value && *(const uint64_t *)value <= address ? value : NULL;
  uint64_t *block = last_block(load(&node->children[digit(address, level)]), address, level + 1);
  uint64_t earlier = node->present & (bit(digit(address, level)) - 1);
  if (block || !earlier) return block;
  return last_block(load(&node->children[63 - __builtin_clzll(earlier)]), UINT64_MAX, level + 1);
}

uint64_t *page_table_block_before(const struct page_table *table, uint64_t address) {
  for (const struct leaf *leaf = NULL; (leaf = page_table_leaf(table, address));
       address = round_down(address, bit(LEAF_BITS)) - 1) {
    uint64_t *block = last_block(load(&leaf->blocks), address, 0);
    if (block) return block;
  }
  return NULL;
}

/* A node that was freed meanwhile stays readable, but may lead anywhere. */
uint64_t *page_table_guess_block(const struct page_table *table, uint64_t address) {
  const struct leaf *leaf = page_table_leaf(table, address);
  void *value = leaf ? load(&leaf->blocks) : NULL;
  for (int level = 0; level < LEVELS && as_node(value); level++) {
    __builtin_prefetch(as_node(value)); /* for the removal */
    value = load(&as_node(value)->children[digit(address, level)]);
  }
  return as_node(value) ? NULL : value;
}
