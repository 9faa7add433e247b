/* The hooks for synchronising. The driver's mempools give memory back when the program waits, so
 * the pool gives back what is over its allowance then too. */
#include "shim/cuda/device.h"
#include "shim/cuda/paging/record.h"
#include "shim/hooks/hook.h"

/* Returns a bit for each device that may have memory to give back. Seals its frees now, so that
 * their fences are queued ahead of the wait. */
static uint64_t before_wait(void) {
  uint64_t surplus = 0;
  for (struct device *device = devices(); device; device = device->next) {
    if (!pool_has_surplus(device->pool)) continue;
    pool_seal(device->pool, NULL);
    surplus |= UINT64_C(1) << device->card.ordinal;
  }
  return surplus;
}

static CUresult after_wait(uint64_t surplus, CUresult result) {
  for (; surplus && result == CUDA_SUCCESS; surplus &= surplus - 1) {
    struct device *device = device_find(__builtin_ctzll(surplus));
    pool_shed(device->pool);
    if (pool_has_surplus(device->pool)) device->shed_owed = true;
  }
  if (work_is_followed() && devices()) record_wait();
  return work_note_result(result);
}

CUresult hook_cuCtxSynchronize(void) {
  uint64_t surplus = before_wait();
  return after_wait(surplus, driver()->cuCtxSynchronize());
}

CUresult hook_cuCtxSynchronize_v2(CUcontext context) {
  uint64_t surplus = before_wait();
  return after_wait(surplus, driver()->cuCtxSynchronize_v2(context));
}

CUresult hook_cuStreamSynchronize(CUstream stream) {
  uint64_t surplus = before_wait();
  return after_wait(surplus, driver()->cuStreamSynchronize(stream));
}

CUresult hook_cuStreamSynchronize_ptsz(CUstream stream) {
  uint64_t surplus = before_wait();
  return after_wait(surplus, driver()->cuStreamSynchronize_ptsz(stream));
}

CUresult hook_cuEventSynchronize(CUevent event) {
  uint64_t surplus = before_wait();
  return after_wait(surplus, driver()->cuEventSynchronize(event));
}
