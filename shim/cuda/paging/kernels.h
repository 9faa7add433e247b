/* The parameters and shapes of the kernels in kernels.ptx, which names the fields by offset. */
#pragma once

#include "pool/block.h"

#include <assert.h>
#include <stddef.h>

#define SEARCH_KERNEL "gpushim_search"
#define HASH_KERNEL "gpushim_hash"

/* The search has one thread block for each piece, and the hash HASH_BLOCKS for each span. */
enum { SEARCH_THREADS = 256, HASH_THREADS = 512, HASH_BLOCKS = 128 };

struct search_parameters {
  uint64_t pieces, holds, is_named; /* device addresses of these arrays of struct inspection */
  struct span hull;                 /* the least span that covers all `ranges` */
  uint32_t range_count, target_count;
  struct span ranges[64], targets[128];
};

struct hash_parameters {
  uint64_t parts;
  uint64_t key[5]; /* one for each of four Feistel rounds, and an odd factor for the offset */
  struct span spans[32];
};

static_assert(offsetof(struct search_parameters, targets) == 1072 &&
                  sizeof(struct search_parameters) == 3120 && sizeof(struct hash_parameters) == 560,
              "as in kernels.ptx");
