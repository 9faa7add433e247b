/* The hooks for cuMemCreate, cuMemMap and the rest of virtual memory management. Such memory counts
 * as held until it is both released and unmapped. The calls that change a mapping pass the gate, so
 * that no page moves between the driver's answer and our record of it. */
#include "shim/cuda/addresses.h"
#include "shim/cuda/context.h"
#include "shim/cuda/paging/record.h"
#include "shim/cuda/sharing/borrower.h"
#include "shim/cuda/stand_ins.h"
#include "shim/frameworks/framework.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/max.h"
#include "shim/hooks/sizing.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/rescue.h"

/* The bytes that this thread has got from cuMemCreate since it last mapped or released anything. */
static _Thread_local uint64_t unmapped_bytes __attribute__((tls_model("initial-exec")));

CUresult hook_cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                                  CUdeviceptr hint, unsigned long long flags) {
  enum framework framework =
      shim_is_active() ? framework_of_library(CALLING_LIBRARY()) : FRAMEWORK_NONE;
  if (framework_traits(framework)->prepare_import) framework_traits(framework)->prepare_import();
  return hint || !shim_is_active()
             ? driver()->cuMemAddressReserve(address, bytes, alignment, hint, flags)
             : addresses_reserve(address, bytes, alignment, flags);
}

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
  struct page_request request = stand_in_request(device, call->bytes, call->properties);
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
  if (!shim_is_active()) return driver()->cuMemRelease(handle);
  int status = STATUS_DECLINED;
  for (struct device *device = devices(); device && status == STATUS_DECLINED;
       device = device->next)
    status = pool_release_page(device->pool, handle);
  unmapped_bytes = 0;
  flush_progress();
  return status == STATUS_DECLINED ? borrowed_release(handle) : (CUresult)status;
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
  if (result == CUDA_SUCCESS) borrowed_note_map(address, handle);
  return result;
}

static CUresult map(CUdeviceptr address, size_t bytes, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
  gate_enter(GATE_RESOLVES, NULL);
  CUresult result = map_inside(address, bytes, offset, handle, flags);
  gate_leave();
  /* An allocator creates a run of pages and maps it only once it has them all, so a retry that has
   * got some pages is not yet over. */
  if (result == CUDA_SUCCESS) {
    rescue_note_success();
    record_span("map", (struct span){address, bytes});
  }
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

/* The longest start of `span` that is all stand-ins of one device, or has no stand-in. Sets
 * `*owner` to that device, or to null. */
static struct span first_stretch(struct span span, struct device **owner) {
  struct span stretch = span;
  *owner = NULL;
  for (struct device *device = devices(); device && !*owner; device = device->next) {
    struct span found = pool_find_stand_ins(device->pool, stretch);
    if (found.bytes && found.address == span.address) *owner = device;
    if (found.bytes) stretch.bytes = *owner ? found.bytes : found.address - span.address;
  }
  return stretch;
}

/* Makes a call on each stretch in turn, inside the gate, until one fails. */
static CUresult on_each_stretch(struct span span,
                                CUresult (*call)(struct device *owner, struct span, const void *),
                                const void *argument) {
  CUresult result = CUDA_SUCCESS;
  gate_enter(GATE_RESOLVES, NULL);
  do {
    struct device *owner = NULL;
    struct span stretch = first_stretch(span, &owner);
    result = call(owner, stretch, argument);
    span = (struct span){span_end(stretch), span.bytes - stretch.bytes};
  } while (result == CUDA_SUCCESS && span.bytes);
  gate_leave();
  return result;
}

struct grants {
  const CUmemAccessDesc *list;
  size_t count;
};

/* False if it says more than the pool can repeat after a move. */
static bool translate(const struct grants *grants, struct access *access) {
  for (const CUmemAccessDesc *each = grants->list; each < grants->list + grants->count; each++) {
    int ordinal = each->location.id;
    if (each->location.type != CU_MEM_LOCATION_TYPE_DEVICE || ordinal >= DEVICES_MAX ||
        !device_exists(ordinal))
      return false;
    uint64_t bit = UINT64_C(1) << ordinal;
    access->readers &= ~bit;
    access->writers &= ~bit;
    access->barred &= ~bit;
    if (each->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
      access->writers |= bit;
    else if (each->flags == CU_MEM_ACCESS_FLAGS_PROT_READ)
      access->readers |= bit;
    else if (each->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE)
      access->barred |= bit;
    else
      return false;
  }
  return grants->count;
}

static CUresult grant(struct device *owner, struct span span, const void *argument) {
  const struct grants *grants = argument;
  struct access access = {0};
  if (owner && grants->list && translate(grants, &access))
    return (CUresult)pool_grant_stand_ins(owner->pool, span,
                                          access.readers | access.writers | access.barred, access);
  if (owner) pool_pin(owner->pool, span);
  return driver_table.cuMemSetAccess(span.address, span.bytes, grants->list, grants->count);
}

static CUresult unmap(struct device *owner, struct span span, const void *unused) {
  (void)unused;
  record_span("unmap", span);
  if (owner) return (CUresult)pool_unmap_stand_ins(owner->pool, span);
  CUresult result = borrowed_unmap(span);
  for (struct device *device = devices(); device && result == CUDA_SUCCESS; device = device->next)
    pool_note_unmap(device->pool, span.address, span.bytes);
  return result;
}

CUresult hook_cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                             size_t count) {
  if (!shim_is_active()) return driver()->cuMemSetAccess(address, bytes, access, count);
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  struct grants grants = {access, count};
  RETURN_ATTEMPT_WITH_RESCUE(cuMemSetAccess, IN_CONTEXT,
                             on_each_stretch((struct span){address, bytes}, grant, &grants));
}

CUresult hook_cuMemUnmap(CUdeviceptr address, size_t bytes) {
  if (!shim_is_active()) return driver()->cuMemUnmap(address, bytes);
  if (device_of_arena_address(address)) return CUDA_ERROR_INVALID_VALUE;
  contexts_finish_postponed();
  CUresult result = on_each_stretch((struct span){address, bytes}, unmap, NULL);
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
  if (result == CUDA_SUCCESS) borrowed_note_retain((uintptr_t)address);
  return result;
}
