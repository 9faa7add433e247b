/* What a program sizes itself from: idle and pending bytes count as free, and a limit is the card.
 */
#include "shim/cuda/context.h"
#include "shim/hooks/hook.h"

CUresult hook_cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
  struct context *context = shim_is_active() ? context_current(NULL) : NULL;
  if (!context) return driver()->cuMemGetInfo_v2(free_bytes, total);
  struct pool *pool = context->device->pool;
  pool_release_small(pool);
  /* Memory that goes back between the two readings would be missed, so they are made again. */
  uint64_t reclaimable = 0;
  uint64_t in_use = 0;
  size_t card_free = 0;
  size_t card_total = 0;
  for (int tries = 0; tries < 8; tries++) {
    uint64_t returned = pool_returned(pool);
    CUresult result = driver()->cuMemGetInfo_v2(&card_free, &card_total);
    if (result != CUDA_SUCCESS) return result;
    struct totals totals = pool_totals(pool);
    reclaimable = totals.reclaimable;
    in_use = minus(totals.held, reclaimable);
    if (returned == pool_returned(pool)) break;
  }
  uint64_t limit = pool_settings(pool)->limit;
  if (total) *total = lesser(card_total, limit);
  /* A long block takes whole pages, and one of the reported size must fit. */
  uint64_t under_limit = minus(limit, in_use);
  if (under_limit > SLOT_BYTES) under_limit -= under_limit % SLOT_BYTES;
  if (free_bytes) *free_bytes = lesser(lesser(card_free + reclaimable, card_total), under_limit);
  return CUDA_SUCCESS;
}

CUresult hook_cuDeviceTotalMem_v2(size_t *total, CUdevice ordinal) {
  CUresult result = driver()->cuDeviceTotalMem_v2(total, ordinal);
  if (result == CUDA_SUCCESS && shim_is_active()) *total = lesser(*total, device_limit(*total));
  return result;
}
