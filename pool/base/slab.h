/* A slab allocator: records of one size, taken from the host in chunks. Not locked.
 *
 * After slab_give, a record stays readable and only its first word is overwritten. So a thread with
 * a stale pointer can still compare a key in the record. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct slab {
  size_t record_bytes;
  size_t spare_count;
  size_t chunk_bytes; /* of the next chunk */
  void *spares;
  void *chunks;
};

void slab_init(struct slab *slab, size_t record_bytes);
void slab_destroy(struct slab *slab);

bool slab_grow(struct slab *slab, size_t count);

/* Makes the next `count` calls of slab_take succeed. False if the host has no memory. */
static inline bool slab_reserve(struct slab *slab, size_t count) {
  return slab->spare_count >= count || slab_grow(slab, count);
}

static inline void *slab_take(struct slab *slab) {
  void *record = slab->spares;
  slab->spares = *(void **)record;
  slab->spare_count--;
  return record;
}

static inline void slab_give(struct slab *slab, void *record) {
  *(void **)record = slab->spares;
  slab->spares = record;
  slab->spare_count++;
}
