/* Memory that the program creates and maps by hand. It counts until both released and unmapped.
 * These calls pass the gate, so that no page moves between the driver's answer and our record. */
#include "shim/cuda/context.h"
#include "shim/cuda/stand_ins.h"
#include "shim/frameworks/framework.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/max.h"
#include "shim/hooks/sizing.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/rescue.h"

/* What this thread has created since it last mapped or released anything. */
static _Thread_local uint64_t unmapped_bytes __attribute__((tls_model("initial-exec")));

struct pages_call {
  CUmemGenericAllocationHandle *handle;
  size_t bytes;
  const CUmemAllocationProp *properties;
  unsigned long long flags;
  uint8_t library;
};

static int make_pages(const void *arguments, struct forwarded *allocation) {
  const struct pages_call *call = arguments;
  CUresult result = driver()->cuMemCreate(call->handle, call->bytes, call->properties, call->flags);
  allocation->key = *call->handle;
  return (int)result;
}

static CUresult create(struct device *device, const struct pages_call *call, bool may_stand_in,
                       enum effort effort) {
  if (!may_stand_in || !pool_may_use_host(device->pool)) {
    struct forwarded allocation = {
        .kind = FORWARDED_PAGE, .bytes = call->bytes, .charged = call->bytes, .tag = call->library};
    return forward_once(device, &allocation, make_pages, call);
  }
  struct page_request request = stand_in_request(call->bytes, call->properties);
  request.tag = call->library;
  request.effort = effort;
  uint64_t handle = 0;
  int status = pool_create_stand_in(device->pool, &request, &handle);
  if (status == STATUS_OK) *call->handle = handle;
  return (CUresult)status;
}

static bool builds_segments(const struct pages_call *call) {
  return framework_traits(framework_of_library(call->library))->segment_bound;
}

/* PyTorch creates all of a tensor's pages before it maps one, and crashes if they pass the end of
 * its segment, which bare they cannot. */
static bool is_beyond_a_segment(const struct device *device, const struct pages_call *call) {
  if (!unmapped_bytes || !pool_may_use_host(device->pool) || !builds_segments(call)) return false;
  uint64_t bound = framework_traits(framework_of_library(call->library))->segment_bound();
  if (!bound) bound = sizing_total(device->card.ordinal, device->card.total);
  return unmapped_bytes + call->bytes > bound;
}

CUresult hook_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
  bool is_counted = handle && bytes && properties && shim_is_active();
  struct device *device = is_counted ? device_at(properties->location) : NULL;
  if (!device) return driver()->cuMemCreate(handle, bytes, properties, flags);
  (void)context_current(NULL); /* the ladder asks for the card's room through a context */
  struct pages_call call = {handle, bytes, properties, flags, CALLING_LIBRARY()};
  CUresult result =
      stand_in_probe(properties, pool_may_use_host(device->pool) && builds_segments(&call));
  if (result != CUDA_SUCCESS) return result;
  bool may_stand_in =
      stand_in_would_do(device, bytes, properties, flags) && !is_for_communication(call.library);
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemCreate",
                                      .device = device,
                                      .bytes = bytes,
                                      .library = call.library,
                                      .spillable = may_stand_in,
                                      .cached_by_frameworks = true});
  if (is_beyond_a_segment(device, &call)) return rescue_refuse(&rescue);
  if (rescue.call.spillable) rescue.effort = pool_first_effort(device->pool);
  do result = create(device, &call, may_stand_in, rescue.effort);
  while (rescue_again_unless_max(&rescue, result));
  if (result != CUDA_SUCCESS) return result;
  unmapped_bytes += bytes;

  note_allocation(device, TRACE_MAPPED, *handle, bytes, call.library);
  return result;
}

CUresult hook_cuMemRelease(CUmemGenericAllocationHandle handle) {
  int status = STATUS_DECLINED;
  for (struct device *device = devices(); device && status == STATUS_DECLINED;
       device = device->next)
    status = pool_release_page(device->pool, handle);
  unmapped_bytes = 0;
  flush_progress();
  return status == STATUS_DECLINED ? driver()->cuMemRelease(handle) : (CUresult)status;
}

static CUresult map_inside(CUdeviceptr address, size_t bytes, size_t offset,
                           CUmemGenericAllocationHandle handle, unsigned long long flags) {
  struct stand_in_info info;
  const struct device *owner = stand_in_find(handle, &info);
  if (owner && (flags || !bytes || bytes % SLOT_BYTES || bytes > info.bytes))
    return CUDA_ERROR_INVALID_VALUE;
  if (owner && (offset || bytes < info.bytes)) return CUDA_ERROR_NOT_SUPPORTED;
  int status = owner ? pool_map_stand_in(owner->pool, address, handle) : STATUS_DECLINED;
  if (status != STATUS_DECLINED) return (CUresult)status;
  CUresult result = driver_table.cuMemMap(address, bytes, offset, handle, flags);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_map(device->pool, address, handle);
  return result;
}

static CUresult map(CUdeviceptr address, size_t bytes, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = map_inside(address, bytes, offset, handle, flags);
  gate_leave();
  /* An allocator creates a run of pages and maps it only once it has them all, so a retry that has
   * got some pages is not yet over. */
  if (result == CUDA_SUCCESS) rescue_note_success();
  unmapped_bytes = 0;
  return result;
}

/* The arena's pages are not the program's to change: bare, its blocks are a mempool's. The ladder
 * is for page tables, which take device memory too. */
CUresult hook_cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags) {
  if (!shim_is_active()) return driver()->cuMemMap(address, bytes, offset, handle, flags);
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  RETURN_ATTEMPT_WITH_RESCUE(cuMemMap, IN_CONTEXT, map(address, bytes, offset, handle, flags));
}

/* So that a page which has moved can be granted again. */
static void note_access(struct pool *pool, struct span span, CUmemAccessDesc access) {
  if (access.location.type != CU_MEM_LOCATION_TYPE_DEVICE || access.location.id >= DEVICES_MAX) {
    pool_pin(pool, span);
    return;
  }
  uint64_t bit = UINT64_C(1) << access.location.id;
  pool_note_access(pool, span, bit,
                   (struct access){access.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? bit : 0,
                                   access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? bit : 0});
}

static CUresult set_access(struct span span, const CUmemAccessDesc *access, size_t count) {
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = driver_table.cuMemSetAccess(span.address, span.bytes, access, count);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    for (size_t i = 0; i < count && pool_may_use_host(device->pool); i++)
      note_access(device->pool, span, access[i]);
  gate_leave();
  return result;
}

CUresult hook_cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                             size_t count) {
  if (!shim_is_active()) return driver()->cuMemSetAccess(address, bytes, access, count);
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  RETURN_ATTEMPT_WITH_RESCUE(cuMemSetAccess, IN_CONTEXT,
                             set_access((struct span){address, bytes}, access, count));
}

CUresult hook_cuMemUnmap(CUdeviceptr address, size_t bytes) {
  if (!shim_is_active()) return driver()->cuMemUnmap(address, bytes);
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  contexts_finish_postponed();
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = driver_table.cuMemUnmap(address, bytes);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_unmap(device->pool, address, bytes);
  gate_leave();
  flush_progress();
  return result;
}

CUresult hook_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  if (device_of_arena_address((uintptr_t)address)) return CUDA_ERROR_INVALID_VALUE;
  for (struct device *device = devices(); device && handle; device = device->next) {
    uint64_t stand_in = 0;
    if (pool_retain_stand_in(device->pool, (uintptr_t)address, &stand_in) != STATUS_OK) continue;
    *handle = stand_in;
    return CUDA_SUCCESS;
  }
  CUresult result = driver()->cuMemRetainAllocationHandle(handle, address);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_retain(device->pool, (uintptr_t)address);
  return result;
}
