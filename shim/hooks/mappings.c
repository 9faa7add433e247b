/* Pages that the program creates and maps by hand. They count until both released and unmapped. */
#include "shim/cuda/context.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/rescue.h"

struct pages_call {
  CUmemGenericAllocationHandle *handle;
  const CUmemAllocationProp *properties;
  unsigned long long flags;
};

static int make_pages(const void *arguments, struct forwarded *allocation) {
  const struct pages_call *call = arguments;
  CUresult result =
      driver()->cuMemCreate(call->handle, allocation->bytes, call->properties, call->flags);
  allocation->key = *call->handle;
  return (int)result;
}

CUresult hook_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
  bool is_counted = handle && bytes && properties && shim_is_active();
  struct device *device = is_counted ? device_at(properties->location) : NULL;
  if (!device) return driver()->cuMemCreate(handle, bytes, properties, flags);
  (void)context_current(NULL); /* the ladder asks for the card's room through a context */
  struct forwarded allocation = {
      .kind = FORWARDED_PAGE, .bytes = bytes, .charged = bytes, .tag = CALLING_LIBRARY()};
  struct call call = {.function = "cuMemCreate", .device = device, .cached_by_frameworks = true};
  CUresult result = forward_with_rescue(call, &allocation, make_pages,
                                        &(struct pages_call){handle, properties, flags});
  if (result == CUDA_SUCCESS) note_allocation(device, TRACE_MAPPED, *handle, bytes, allocation.tag);
  return result;
}

CUresult hook_cuMemRelease(CUmemGenericAllocationHandle handle) {
  int status = STATUS_DECLINED;
  for (struct device *device = devices(); device && status == STATUS_DECLINED;
       device = device->next)
    status = pool_release_page(device->pool, handle);
  flush_progress();
  return status == STATUS_DECLINED ? driver()->cuMemRelease(handle) : (CUresult)status;
}

/* Page tables take device memory too. */
static CUresult map(CUdeviceptr address, size_t bytes, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
  RETURN_WITH_RESCUE(cuMemMap, IN_CONTEXT, address, bytes, offset, handle, flags);
}

/* The arena's pages are not the program's to change: bare, its blocks are a mempool's. */
CUresult hook_cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags) {
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  CUresult result = map(address, bytes, offset, handle, flags);
  /* An allocator creates a run of pages and maps it only once it has them all, so a retry that has
   * got some pages is not yet over. */
  if (result == CUDA_SUCCESS) rescue_note_success();
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_map(device->pool, address, handle);
  return result;
}

CUresult hook_cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                             size_t count) {
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  RETURN_WITH_RESCUE(cuMemSetAccess, IN_CONTEXT, address, bytes, access, count);
}

CUresult hook_cuMemUnmap(CUdeviceptr address, size_t bytes) {
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  if (shim_is_active()) contexts_finish_postponed();
  CUresult result = driver()->cuMemUnmap(address, bytes);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_unmap(device->pool, address, bytes);
  flush_progress();
  return result;
}

CUresult hook_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  if (device_of_arena_address((uintptr_t)address)) return CUDA_ERROR_INVALID_VALUE;
  CUresult result = driver()->cuMemRetainAllocationHandle(handle, address);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_retain(device->pool, (uintptr_t)address);
  return result;
}
