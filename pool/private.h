/* The parts of a pool, for the files that bring them together. */
#pragma once

#include "pool/allowance.h"
#include "pool/arena/arena.h"
#include "pool/cache/cache.h"
#include "pool/ledger.h"
#include "pool/tensors.h"

struct pool {
  struct arena arena;
  struct budget budget;
  struct allowance allowance;
  struct cache cache;
  struct ledger ledger;
  struct tensors tensors;
  gauge retired_at_tick; /* the cache's figure */
  _Atomic bool stopping, has_plain_in_arena;
};

/* Bytes whose fences have retired, since the start. */
static inline uint64_t pool_retired(const struct pool *pool) {
  return gauge_read(&pool->cache.retired) + gauge_read(&pool->arena.freed);
}

/* release.c: frees a block of the cache, and gives back what is then over the allowance. */
int pool_free_cached(struct pool *pool, const struct free_request *request, uint64_t address,
                     struct block_info *info);
