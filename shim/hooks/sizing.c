/* What a program sizes itself from: idle bytes count as free, and a limit is the card. */
#include "shim/cuda/context.h"
#include "shim/hooks/hook.h"

CUresult hook_cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
  struct context *context = shim_is_active() ? context_current(NULL) : NULL;
  if (!context) return driver()->cuMemGetInfo_v2(free_bytes, total);
  struct pool *pool = context->device->pool;
  pool_collect(pool);
  /* Memory that goes back between the two readings would be missed, so they are made again. */
  struct obtainable obtainable = {0};
  size_t card_free = 0;
  size_t card_total = 0;
  for (int tries = 0; tries < 8; tries++) {
    uint64_t returned = pool_returned(pool);
    CUresult result = driver()->cuMemGetInfo_v2(&card_free, &card_total);
    if (result != CUDA_SUCCESS) return result;
    obtainable = pool_obtainable(pool);
    if (returned == pool_returned(pool)) break;
  }
  if (total) *total = lesser(card_total, pool_settings(pool)->limit);
  if (free_bytes)
    *free_bytes = lesser(lesser(card_free + obtainable.idle, card_total), obtainable.under_limit);
  return CUDA_SUCCESS;
}

CUresult hook_cuDeviceTotalMem_v2(size_t *total, CUdevice ordinal) {
  CUresult result = driver()->cuDeviceTotalMem_v2(total, ordinal);
  if (result == CUDA_SUCCESS && shim_is_active()) *total = lesser(*total, device_limit(*total));
  return result;
}
