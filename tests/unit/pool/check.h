/* The pool's invariants, recounted from its records. No other thread may use the pool meanwhile. */
#pragma once

#include "pool/front/private.h"

/* Each returns the first rule that is broken, or null. */
const char *check_bins(const struct bins *bins, size_t *entries);
const char *check_hash_table(const struct hash_table *table);
const char *check_fences(const struct fences *fences);
const char *check_arena(const struct arena *arena);
/* The pages' frames and the pager, whose mover rests. Adds the bytes on the card to `*held`. */
const char *check_paging(const struct pager *pager, uint64_t *held);
const char *check_pool(const struct pool *pool);

/* For the checker's own files. */
#define RULE(holds, rule)                                                                          \
  do {                                                                                             \
    if (!(holds)) return rule;                                                                     \
  } while (0)
#define RULES(check)                                                                               \
  do {                                                                                             \
    const char *broken = check;                                                                    \
    if (broken) return broken;                                                                     \
  } while (0)
