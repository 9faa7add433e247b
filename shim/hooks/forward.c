#include "shim/hooks/forward.h"

#include "shim/frameworks/objects.h"
#include "shim/hooks/max.h"
#include "shim/rescue/flush.h"

CUresult forward_once(struct device *own, struct forwarded *allocation, driver_allocator *allocate,
                      const void *arguments) {
  int status = pool_forward(own->pool, allocation, allocate, arguments);
  if (status != STATUS_OK || allocation->kind == FORWARDED_PAGE) return (CUresult)status;
  /* The driver reuses the keys of a destroyed context, on any device, before its records are gone.
   * A free would then take the old record for the new one. */
  for (struct device *device = devices(); device; device = device->next) {
    struct forwarded *stale =
        device == own ? NULL : pool_take_forwarded(device->pool, allocation->kind, allocation->key);
    if (stale) pool_end_forwarded(device->pool, stale, true);
  }
  return CUDA_SUCCESS;
}

CUresult forward_with_rescue(struct call call, struct forwarded *allocation,
                             driver_allocator *allocate, const void *arguments) {
  call.bytes = allocation->bytes;
  call.library = allocation->tag;
  struct rescue rescue;
  rescue_begin(&rescue, call);
  CUresult result = CUDA_SUCCESS;
  do result = forward_once(call.device, allocation, allocate, arguments);
  while (rescue_again_unless_max(&rescue, result));
  return result;
}

struct forwarded_free forward_before_free(enum forwarded_kind kind, uint64_t key) {
  for (struct device *device = devices(); device; device = device->next) {
    struct forwarded *allocation = pool_take_forwarded(device->pool, kind, key);
    if (allocation) return (struct forwarded_free){device, allocation, allocation->bytes};
  }
  return (struct forwarded_free){0};
}

CUresult forward_after_free(const struct forwarded_free *freeing, CUresult result) {
  flush_progress();
  if (freeing->device)
    pool_end_forwarded(freeing->device->pool, freeing->allocation, result == CUDA_SUCCESS);
  return result;
}

bool is_for_communication(uint8_t library) { return library_communicates(library_name(library)); }
