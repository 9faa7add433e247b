#include "pool/base/slab.h"

#include "pool/units.h"

#include <stdlib.h>
#include <string.h>

/* Processors fetch cache lines in aligned pairs. */
enum { SLAB_ALIGNMENT = 2 * CACHE_LINE };

void stock_init(struct stock *stock, size_t record_bytes) {
  *stock = (struct stock){.record_bytes = record_bytes, .slab_bytes = 8 * KIB};
}

void stock_destroy(struct stock *stock) {
  while (stock->slabs) {
    void *slab = stock->slabs;
    stock->slabs = *(void **)slab;
    free(slab);
  }
}

bool stock_reserve(struct stock *stock, size_t count) {
  while (stock->spare_count < count) {
    char *slab = aligned_alloc(SLAB_ALIGNMENT, stock->slab_bytes);
    if (!slab) return false;
    memset(slab, 0, stock->slab_bytes);
    *(void **)slab = stock->slabs;
    stock->slabs = slab;
    for (size_t i = (stock->slab_bytes - SLAB_ALIGNMENT) / stock->record_bytes; i-- > 0;)
      stock_give(stock, slab + SLAB_ALIGNMENT + i * stock->record_bytes);
    stock->slab_bytes = lesser(2 * stock->slab_bytes, 256 * KIB);
  }
  return true;
}
