#include "pool/base/hash_table.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

/* The key's entry, or the empty one where it would go. */
static size_t position(const struct index *index, uint64_t key) {
  size_t mask = index->capacity - 1;
  size_t at = index_hash(key) & mask;
  while (index->entries[at].value && index->entries[at].key != key) at = (at + 1) & mask;
  return at;
}

void *index_get(const struct index *index, uint64_t key) {
  return index->count ? index->entries[position(index, key)].value : NULL;
}

bool index_reserve(struct index *index) {
  if (index->count < index->capacity / 8 * 5) return true;
  struct index larger = {.capacity = index->capacity ? 2 * index->capacity : FIRST_CAPACITY};
  larger.entries = calloc(larger.capacity, sizeof *larger.entries);
  if (!larger.entries) return false;
  for (size_t i = 0; i < index->capacity; i++)
    if (index->entries[i].value) index_put(&larger, index->entries[i].key, index->entries[i].value);
  free(index->entries);
  *index = larger;
  return true;
}

void index_put(struct index *index, uint64_t key, void *value) {
  index->entries[position(index, key)] = (struct index_entry){key, value};
  index->count++;
}

/* Later entries of the same probe run move up into the gap, so no marker stays behind. */
static void vacate(struct index *index, size_t gap) {
  size_t mask = index->capacity - 1;
  for (size_t at = (gap + 1) & mask; index->entries[at].value; at = (at + 1) & mask) {
    size_t displaced = (at - index_hash(index->entries[at].key)) & mask;
    if (displaced < ((at - gap) & mask)) continue;
    index->entries[gap] = index->entries[at];
    gap = at;
  }
  index->entries[gap].value = NULL;
  index->count--;
}

void *index_remove(struct index *index, uint64_t key) {
  if (!index->count) return NULL;
  size_t at = position(index, key);
  void *value = index->entries[at].value;
  if (value) vacate(index, at);
  return value;
}

void index_sweep(struct index *index, bool (*visit)(void *value, void *argument), void *argument) {
  if (!index->count) return;
  /* From an empty entry on, no probe run wraps around to a place that was already passed. */
  size_t mask = index->capacity - 1;
  size_t start = 0;
  while (index->entries[start].value) start++;
  for (size_t at = (start + 1) & mask; at != start; at = (at + 1) & mask)
    while (index->entries[at].value && visit(index->entries[at].value, argument)) vacate(index, at);
}

void index_destroy(struct index *index) {
  free(index->entries);
  *index = (struct index){0};
}
