#include "pool/base/hash_table.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

/* The key's entry, or the empty one where it would go. */
static size_t position(const struct hash_table *table, uint64_t key) {
  size_t mask = table->capacity - 1;
  size_t at = hash_key(key) & mask;
  while (table->entries[at].value && table->entries[at].key != key) at = (at + 1) & mask;
  return at;
}

void *hash_table_get(const struct hash_table *table, uint64_t key) {
  return table->count ? table->entries[position(table, key)].value : NULL;
}

bool hash_table_reserve(struct hash_table *table) {
  if (table->count < table->capacity / 8 * 5) return true;
  struct hash_table larger = {.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY};
  larger.entries = calloc(larger.capacity, sizeof *larger.entries);
  if (!larger.entries) return false;
  for (size_t i = 0; i < table->capacity; i++)
    if (table->entries[i].value)
      hash_table_put(&larger, table->entries[i].key, table->entries[i].value);
  free(table->entries);
  *table = larger;
  return true;
}

void hash_table_put(struct hash_table *table, uint64_t key, void *value) {
  table->entries[position(table, key)] = (struct hash_table_entry){key, value};
  table->count++;
}

/* Later entries of the same probe run move up into the gap, so no marker stays behind. */
static void vacate(struct hash_table *table, size_t gap) {
  size_t mask = table->capacity - 1;
  for (size_t at = (gap + 1) & mask; table->entries[at].value; at = (at + 1) & mask) {
    size_t displaced = (at - hash_key(table->entries[at].key)) & mask;
    if (displaced < ((at - gap) & mask)) continue;
    table->entries[gap] = table->entries[at];
    gap = at;
  }
  table->entries[gap].value = NULL;
  table->count--;
}

void *hash_table_remove(struct hash_table *table, uint64_t key) {
  if (!table->count) return NULL;
  size_t at = position(table, key);
  void *value = table->entries[at].value;
  if (value) vacate(table, at);
  return value;
}

void hash_table_sweep(struct hash_table *table, bool (*visit)(void *value, void *argument),
                      void *argument) {
  if (!table->count) return;
  /* From an empty entry on, no probe run wraps around to a place that was already passed. */
  size_t mask = table->capacity - 1;
  size_t start = 0;
  while (table->entries[start].value) start++;
  for (size_t at = (start + 1) & mask; at != start; at = (at + 1) & mask)
    while (table->entries[at].value && visit(table->entries[at].value, argument)) vacate(table, at);
}

void hash_table_destroy(struct hash_table *table) {
  free(table->entries);
  *table = (struct hash_table){0};
}
