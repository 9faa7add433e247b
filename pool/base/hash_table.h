/* A hash table from 64-bit keys to non-null pointers. All zero is an empty one. Not locked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct index_entry {
  uint64_t key;
  void *value; /* null in an empty entry */
};

struct index {
  struct index_entry *entries;
  size_t capacity; /* zero or a power of two */
  size_t count;
};

/* Spreads keys that differ in few bits, such as aligned addresses, over the low bits. */
static inline size_t index_hash(uint64_t key) {
  key = (key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15);
  return (size_t)(key ^ key >> 32);
}

void *index_get(const struct index *index, uint64_t key);

/* Makes room for one more entry. False if the host has no memory. */
bool index_reserve(struct index *index);

/* Needs the room from index_reserve. The key must be new. */
void index_put(struct index *index, uint64_t key, void *value);

/* Returns the value that the key had, or null. */
void *index_remove(struct index *index, uint64_t key);

/* Calls `visit` once on each value, and removes those for which it returns true. */
void index_sweep(struct index *index, bool (*visit)(void *value, void *argument), void *argument);

void index_destroy(struct index *index);
