/* Records of one size, taken from the host in slabs. Not locked.
 *
 * A record that was given back stays readable and keeps all but its first word, so a stale pointer
 * can still be checked against a key. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct stock {
  size_t record_bytes;
  size_t spare_count;
  size_t slab_bytes; /* of the next slab */
  void *spares;
  void *slabs;
};

void stock_init(struct stock *stock, size_t record_bytes);
void stock_destroy(struct stock *stock);

/* Makes the next `count` takes succeed. False if the host has no memory. */
bool stock_reserve(struct stock *stock, size_t count);

static inline void *stock_take(struct stock *stock) {
  void *record = stock->spares;
  stock->spares = *(void **)record;
  stock->spare_count--;
  return record;
}

static inline void stock_give(struct stock *stock, void *record) {
  *(void **)record = stock->spares;
  stock->spares = record;
  stock->spare_count++;
}
