/* A hash table from 64-bit keys to non-null pointers. All zero is an empty one. Not locked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct hash_table_entry {
  uint64_t key;
  void *value; /* null in an empty entry */
};

struct hash_table {
  struct hash_table_entry *entries;
  size_t capacity; /* zero or a power of two */
  size_t count;
};

/* Spreads keys that differ in few bits, such as aligned addresses, over the low bits. */
static inline size_t hash_key(uint64_t key) {
  key = (key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15);
  return (size_t)(key ^ key >> 32);
}

void *hash_table_get(const struct hash_table *table, uint64_t key);

/* Makes room for one more entry. False if the host has no memory. */
bool hash_table_reserve(struct hash_table *table);

/* Needs the room from hash_table_reserve. The key must be new. */
void hash_table_put(struct hash_table *table, uint64_t key, void *value);

/* Returns the value that the key had, or null. */
void *hash_table_remove(struct hash_table *table, uint64_t key);

/* Calls `visit` once on each value, and removes those for which it returns true. */
void hash_table_sweep(struct hash_table *table, bool (*visit)(void *value, void *argument),
                      void *argument);

void hash_table_destroy(struct hash_table *table);
