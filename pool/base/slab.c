#include "pool/base/slab.h"

#include "pool/units.h"

#include <stdlib.h>
#include <string.h>

/* Processors fetch cache lines in aligned pairs. */
enum { SLAB_ALIGNMENT = 2 * CACHE_LINE };

void slab_init(struct slab *slab, size_t record_bytes) {
  *slab = (struct slab){.record_bytes = record_bytes, .chunk_bytes = 8 * KIB};
}

void slab_destroy(struct slab *slab) {
  while (slab->chunks) {
    void *chunk = slab->chunks;
    slab->chunks = *(void **)chunk;
    free(chunk);
  }
}

bool slab_grow(struct slab *slab, size_t count) {
  while (slab->spare_count < count) {
    char *chunk = aligned_alloc(SLAB_ALIGNMENT, slab->chunk_bytes);
    if (!chunk) return false;
    memset(chunk, 0, slab->chunk_bytes);
    *(void **)chunk = slab->chunks;
    slab->chunks = chunk;
    for (size_t i = (slab->chunk_bytes - SLAB_ALIGNMENT) / slab->record_bytes; i-- > 0;)
      slab_give(slab, chunk + SLAB_ALIGNMENT + i * slab->record_bytes);
    slab->chunk_bytes = lesser(2 * slab->chunk_bytes, 64 * KIB);
  }
  return true;
}
