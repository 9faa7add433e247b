/* Blocks are handed out here. A call that the driver would reject goes to the driver unchanged. */
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/outcome.h"
#include "shim/rescue/rescue.h"

enum { POISON = 0xff };

static uint8_t fill_value(void) { return options.fill == FILL_POISON ? POISON : 0; }

/* A block that cannot be filled is not handed out. `stream` is null for a block that is not
 * stream-ordered. */
static CUresult fill(CUdeviceptr *address, size_t bytes, struct context *context, CUstream stream) {
  CUresult result = stream ? driver()->cuMemsetD8Async(*address, fill_value(), bytes, stream)
                           : (CUresult)backend_fill(context, *address, bytes, fill_value());
  if (result == CUDA_SUCCESS) return result;
  (void)(stream ? hook_cuMemFreeAsync(*address, stream) : hook_cuMemFree_v2(*address));
  *address = 0;
  return result;
}

static CUresult finish_plain(struct context *context, CUdeviceptr *address, size_t bytes,
                             uint8_t library) {
  note_allocation(context->device, TRACE_PLAIN, *address, bytes, library);
  return options.fill == FILL_OFF ? CUDA_SUCCESS : fill(address, bytes, context, NULL);
}

static CUresult make_plain(const void *arguments, struct holding *holding) {
  CUdeviceptr *address = *(CUdeviceptr *const *)arguments;
  CUresult result = driver()->cuMemAlloc_v2(address, holding->bytes);
  holding->key = *address;
  return result;
}

static CUresult forward_plain(struct context *context, CUdeviceptr *address, size_t bytes,
                              uint8_t library) {
  struct holding holding = {
      .bytes = bytes, .charged = cache_natural_bytes(bytes), .context = context, .tag = library};
  return holding_try(context->device, HOLDING_BLOCK, &holding, make_plain, (const void *)&address);
}

CUresult hook_cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  bool green = false;
  struct context *context = address && bytes && shim_is_active() ? context_current(&green) : NULL;
  if (!context) return driver()->cuMemAlloc_v2(address, bytes);
  struct device *device = context->device;
  bool pooled = device->caches && !green && !capture_may_forbid();
  struct order order = {
      .tenant = &context->spills.tenant, .bytes = bytes, .tag = CALLING_LIBRARY()};

  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemAlloc",
                                      .device = device,
                                      .bytes = bytes,
                                      .library = order.tag,
                                      .spillable = pooled && device->has_arena,
                                      .cached_by_frameworks = true});
  int status = STATUS_OK;
  do {
    order.effort = rescue.effort;
    order.headroom = pool_headroom(&device->pool, order.effort);
    uint64_t block = 0;
    status =
        pooled ? pool_allocate(&device->pool, &context->home, &order, &block) : STATUS_DECLINED;
    if (status == STATUS_DECLINED)
      status = (int)forward_plain(context, address, bytes, order.tag);
    else
      *address = block;
  } while (rescue_again(&rescue, (CUresult)status));
  if (status == STATUS_FULL) *address = 0;
  if (status != STATUS_OK) return (CUresult)status;
  rescue_note_success();
  return finish_plain(context, address, bytes, order.tag);
}

struct pitched_call {
  CUdeviceptr *address;
  size_t *pitch;
  size_t width, height;
  unsigned element_bytes;
};

static CUresult make_pitched(const void *arguments, struct holding *holding) {
  const struct pitched_call *call = arguments;
  CUresult result = driver()->cuMemAllocPitch_v2(call->address, call->pitch, call->width,
                                                 call->height, call->element_bytes);
  holding->key = *call->address;
  if (result == CUDA_SUCCESS) holding->bytes = *call->pitch * call->height;
  return result;
}

/* The driver chooses the pitch, so it allocates too. Pitches are multiples of the alignment. */
CUresult hook_cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned element_bytes) {
  struct context *context = shim_is_active() ? context_current(NULL) : NULL;
  uint64_t bytes = 0;
  if (!context || !address || !pitch || width > SIZE_MAX - (BLOCK_ALIGNMENT - 1) ||
      __builtin_mul_overflow(round_up(width, BLOCK_ALIGNMENT), height, &bytes) || !bytes)
    return driver()->cuMemAllocPitch_v2(address, pitch, width, height, element_bytes);
  struct holding holding = {.bytes = bytes,
                            .charged = cache_natural_bytes(bytes),
                            .context = context,
                            .tag = CALLING_LIBRARY()};
  struct call call = {.function = "cuMemAllocPitch", .device = context->device};
  CUresult result =
      holding_create(call, HOLDING_BLOCK, &holding, make_pitched,
                     &(struct pitched_call){address, pitch, width, height, element_bytes});
  if (result == CUDA_ERROR_OUT_OF_MEMORY) *address = 0;
  return result == CUDA_SUCCESS ? finish_plain(context, address, holding.bytes, holding.tag)
                                : result;
}

/* Managed memory evicts where other memory would fail, so it gets the room beforehand. */
CUresult hook_cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  if (shim_is_active()) (void)device_trim(-1);
  RETURN_WITH_RESCUE(cuMemAllocManaged, FOR_HOST, address, bytes, flags);
}

struct ordered_call {
  CUdeviceptr *address;
  size_t bytes;
  CUmemoryPool pool; /* null for the device's current one */
  CUstream stream;
  uint8_t library;
};

static CUresult ask_driver(const struct ordered_call *call) {
  return call->pool ? driver()->cuMemAllocFromPoolAsync(call->address, call->bytes, call->pool,
                                                        call->stream)
                    : driver()->cuMemAllocAsync(call->address, call->bytes, call->stream);
}

static CUresult make_ordered(const void *arguments, struct holding *holding) {
  const struct ordered_call *call = arguments;
  CUresult result = ask_driver(call);
  holding->key = *call->address;
  return result;
}

static CUresult forward_ordered(const struct ordered_call *call, struct device *device) {
  struct holding holding = {.bytes = call->bytes,
                            .charged = round_up(call->bytes, BLOCK_ALIGNMENT),
                            .tag = call->library};
  return holding_try(device, HOLDING_BLOCK, &holding, make_ordered, call);
}

/* Memory that no ledger counts: a graph's, or that of a pool which is not on a device. */
static CUresult allocate_uncounted(const struct ordered_call *call) {
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemAllocAsync", .stream = call->stream});
  CUresult result = CUDA_SUCCESS;
  do result = ask_driver(call);
  while (rescue_again(&rescue, result));
  return result;
}

static CUresult allocate_from(const struct ordered_call *call, struct memory_pool *pool,
                              struct lane *lane) {
  struct device *device = pool->device;
  bool rescued = false;
  struct order order = {.lane = lane,
                        .rescued = &rescued,
                        .tenant = &pool->tenant,
                        .bytes = call->bytes,
                        .thread = this_thread(),
                        .tag = call->library};
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemAllocAsync",
                                      .device = device,
                                      .bytes = call->bytes,
                                      .library = call->library,
                                      .ordered = lane,
                                      .from_driver_pool = !lane,
                                      .spillable = lane});
  int status = STATUS_OK;
  do {
    order.effort = rescue.effort;
    order.headroom = pool_headroom(&device->pool, order.effort);
    uint64_t block = 0;
    status = lane ? arena_allocate(&device->pool.arena, &order, &block) : STATUS_DECLINED;
    /* The driver's pool has the last word: it may have room of its own. */
    if (status == STATUS_DECLINED || (status == STATUS_FULL && order.effort == EFFORT_LAST))
      status = (int)forward_ordered(call, device);
    else
      *call->address = block;
  } while (rescue_again(&rescue, (CUresult)status));
  if (status == STATUS_FULL) *call->address = 0;
  if (rescued && order.effort == EFFORT_PLAIN) outcome_report_reuse(&rescue.call);
  if (status == STATUS_OK)
    note_allocation(device, TRACE_ORDERED, *call->address, call->bytes, call->library);
  return (CUresult)status;
}

static CUresult allocate_ordered(const struct ordered_call *call) {
  struct device *device = NULL;
  struct lane *lane = NULL;
  struct memory_pool *pool = NULL;
  uint64_t id = stream_identify(call->stream);
  if (id && stream_lane(call->stream, id, &device, &lane) != CUDA_SUCCESS) lane = NULL;
  if (id && call->pool)
    pool = memory_pool_get(call->pool);
  else if (device)
    pool = atomic_load_explicit(&device->current_pool, memory_order_acquire);

  if (pool && (pool->device != device || !pool->served)) lane = NULL;
  if (pool && lane && capture_may_forbid() && !capture_allows_allocation(call->stream)) lane = NULL;
  CUresult result = pool ? allocate_from(call, pool, lane) : allocate_uncounted(call);
  if (result != CUDA_SUCCESS || options.fill == FILL_OFF) return result;
  return fill(call->address, call->bytes, NULL, call->stream);
}

CUresult hook_cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  if (!address || !bytes || !shim_is_active())
    return driver()->cuMemAllocAsync(address, bytes, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, NULL, or_legacy(stream), CALLING_LIBRARY()});
}

CUresult hook_cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
  if (!address || !bytes || !shim_is_active())
    return driver()->cuMemAllocAsync_ptsz(address, bytes, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, NULL, or_per_thread(stream), CALLING_LIBRARY()});
}

CUresult hook_cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
  if (!address || !bytes || !pool || !shim_is_active())
    return driver()->cuMemAllocFromPoolAsync(address, bytes, pool, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, pool, or_legacy(stream), CALLING_LIBRARY()});
}

CUresult hook_cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                           CUstream stream) {
  if (!address || !bytes || !pool || !shim_is_active())
    return driver()->cuMemAllocFromPoolAsync_ptsz(address, bytes, pool, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, pool, or_per_thread(stream), CALLING_LIBRARY()});
}
