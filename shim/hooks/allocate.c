/* The hooks that allocate blocks. A call that the driver would reject goes to it unchanged. */
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/max.h"
#include "shim/rescue/outcome.h"
#include "shim/rescue/rescue.h"

enum { POISON = 0xff };

static uint8_t fill_value(void) { return options.fill == FILL_POISON ? POISON : 0; }

/* The block's pages may be away, so they are mapped first. */
static CUresult fill_plain(struct context *context, struct span block) {
  struct work_call call;
  CUresult result = work_begin_query(&call, block);
  if (result != CUDA_SUCCESS) return result;
  return work_end(&call, (CUresult)backend_fill(context, block.address, block.bytes, fill_value()));
}

/* A block that cannot be filled is not handed out. `stream` is null for a block that is not
 * stream-ordered. */
APART CUresult fill(CUdeviceptr *address, size_t bytes, struct context *context, CUstream stream) {
  CUresult result = stream ? hook_cuMemsetD8Async(*address, fill_value(), bytes, stream)
                           : fill_plain(context, (struct span){*address, bytes});
  if (result == CUDA_SUCCESS) return result;
  (void)(stream ? hook_cuMemFreeAsync(*address, stream) : hook_cuMemFree_v2(*address));
  *address = 0;
  return result;
}

HOT CUresult finish_plain(struct context *context, CUdeviceptr *address, size_t bytes,
                          uint8_t library) {
  note_allocation(context->device, TRACE_PLAIN, *address, bytes, library);
  return options.fill == FILL_OFF ? CUDA_SUCCESS : fill(address, bytes, context, NULL);
}

static int make_plain(const void *arguments, struct forwarded *allocation) {
  CUdeviceptr *address = *(CUdeviceptr *const *)arguments;
  CUresult result = driver()->cuMemAlloc_v2(address, allocation->bytes);
  allocation->key = *address;
  return (int)result;
}

APART CUresult forward_plain(struct context *context, CUdeviceptr *address, size_t bytes,
                             uint8_t library) {
  struct forwarded allocation = {.bytes = bytes,
                                 .charged = plain_block_bytes(bytes),
                                 .context = context,
                                 .cache = context->cache,
                                 .tag = library};
  return forward_once(context->device, &allocation, make_plain, (const void *)&address);
}

/* No search reads a block that no pool knows. A failure here is the next call's to report. */
static CUresult note_unknown_block(CUresult result) {
  if (result == CUDA_SUCCESS && shim_is_active())
    (void)blind_keep_mapped("a block went unrecorded, and may hold pointers");
  return work_note_result(result);
}

/* For a cuMemAlloc that no pool will know of. A small block may land on a page of idle blocks,
 * which would then still count as free, so the idle ones are given back. */
APART CUresult allocate_unseen(CUdeviceptr *address, size_t bytes) {
  CUresult result = driver()->cuMemAlloc_v2(address, bytes);
  if (result == CUDA_SUCCESS && bytes < SLOT_BYTES && shim_is_active()) (void)device_trim(-1);
  return note_unknown_block(result);
}

HOT CUresult allocate_plain(const char *function, struct context *context, bool green,
                            CUdeviceptr *address, size_t bytes, uint8_t library) {
  struct device *device = context->device;
  bool pooled = device->caches && !green && !capture_may_forbid();
  struct request request = {.cache = context->cache, .bytes = bytes, .tag = library};
  /* A framework with a cache of its own frees only in order to give memory back. */
  request.uncacheable = pooled && library_has_own_cache(request.tag);

  /* Where nothing can move, the block is served as it is under a spill size. */
  bool fits = device->fits && pooled && !blind_has_stopped_moving();
  bool stays = fits && is_for_communication(request.tag);
  request.may_move = fits && !stays && bytes >= SLOT_BYTES;
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = function,
                                      .device = device,
                                      .bytes = bytes,
                                      .library = request.tag,
                                      .spillable = pooled && device->has_arena && !stays,
                                      .cached_by_frameworks = true});
  if (request.may_move) rescue.effort = pool_first_effort(device->pool);
  int status = STATUS_OK;
  do {
    request.effort = rescue.effort;
    uint64_t block = 0;
    status = pooled ? pool_allocate(device->pool, &request, &block) : STATUS_DECLINED;
    if (status == STATUS_DECLINED)
      status = (int)forward_plain(context, address, bytes, request.tag);
    else
      *address = block;
  } while (rescue_again_unless_max(&rescue, (CUresult)status));
  if (status == STATUS_FULL) *address = 0;
  if (status != STATUS_OK) return (CUresult)status;
  if (pool_in_arena(device->pool, *address)) device_admit_plain_peers(device);
  rescue_note_success();
  return finish_plain(context, address, bytes, request.tag);
}

CUresult hook_cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  bool green = false;
  struct context *context = address && bytes && shim_is_active() ? context_current(&green) : NULL;
  return context ? allocate_plain("cuMemAlloc", context, green, address, bytes, CALLING_LIBRARY())
                 : allocate_unseen(address, bytes);
}

struct pitched_call {
  CUdeviceptr *address;
  size_t *pitch;
  size_t width, height;
  unsigned element_bytes;
};

static int make_pitched(const void *arguments, struct forwarded *allocation) {
  const struct pitched_call *call = arguments;
  CUresult result = driver()->cuMemAllocPitch_v2(call->address, call->pitch, call->width,
                                                 call->height, call->element_bytes);
  allocation->key = *call->address;
  if (result == CUDA_SUCCESS) allocation->bytes = *call->pitch * call->height;
  return (int)result;
}

/* The driver chooses the pitch, so it allocates too, unless the block may need the host. Its pitch
 * is the width, rounded up to the alignment. */
CUresult hook_cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned element_bytes) {
  bool green = false;
  struct context *context = shim_is_active() ? context_current(&green) : NULL;
  uint64_t bytes = 0;
  if (!context || !address || !pitch || width > SIZE_MAX - (BLOCK_ALIGNMENT - 1) ||
      __builtin_mul_overflow(round_up(width, BLOCK_ALIGNMENT), height, &bytes) || !bytes)
    return note_unknown_block(
        driver()->cuMemAllocPitch_v2(address, pitch, width, height, element_bytes));
  bool is_valid =
      (element_bytes == 4 || element_bytes == 8 || element_bytes == 16) && width <= INT32_MAX;
  if (is_valid && pool_settings(context->device->pool)->spill) {
    CUresult result =
        allocate_plain("cuMemAllocPitch", context, green, address, bytes, CALLING_LIBRARY());
    if (result == CUDA_SUCCESS) *pitch = bytes / height;
    return result;
  }
  struct forwarded allocation = {.bytes = bytes,
                                 .charged = plain_block_bytes(bytes),
                                 .context = context,
                                 .cache = context->cache,
                                 .tag = CALLING_LIBRARY()};
  struct call call = {.function = "cuMemAllocPitch", .device = context->device};
  CUresult result =
      forward_with_rescue(call, &allocation, make_pitched,
                          &(struct pitched_call){address, pitch, width, height, element_bytes});
  if (result == CUDA_ERROR_OUT_OF_MEMORY) *address = 0;
  return result == CUDA_SUCCESS ? finish_plain(context, address, allocation.bytes, allocation.tag)
                                : result;
}

/* Makes room for managed memory under --fit. The request may be far larger than the card, so it
 * gets at most half of the card. GPUSHIM_LIMIT does not count managed memory. */
static void make_way_for_managed(uint64_t bytes) {
  const struct context *context = context_current(NULL);
  if (!context || !context->device->fits) return;
  uint64_t wanted = lesser(bytes, context->device->card.total / 2);
  if (pool_card_room(context->device->pool) < wanted)
    (void)pool_evict(context->device->pool, wanted);
}

/* Managed memory evicts where other memory would fail, so it gets the room beforehand. */
CUresult hook_cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  if (shim_is_active()) {
    CUresult mapped = blind_keep_mapped(MANAGED_MEMORY);
    if (mapped != CUDA_SUCCESS) return mapped;
    (void)device_trim(-1);
    make_way_for_managed(bytes);
  }
  RETURN_WITH_RESCUE(cuMemAllocManaged, FOR_HOST, address, bytes, flags);
}

struct ordered_call {
  CUdeviceptr *address;
  size_t bytes;
  CUmemoryPool mempool; /* null for the device's current one */
  CUstream stream;
  uint8_t library;
};

static CUresult ask_driver(const struct ordered_call *call) {
  return call->mempool ? driver()->cuMemAllocFromPoolAsync(call->address, call->bytes,
                                                           call->mempool, call->stream)
                       : driver()->cuMemAllocAsync(call->address, call->bytes, call->stream);
}

static int make_ordered(const void *arguments, struct forwarded *allocation) {
  const struct ordered_call *call = arguments;
  CUresult result = ask_driver(call);
  allocation->key = *call->address;
  return (int)result;
}

APART CUresult forward_ordered(const struct ordered_call *call, struct device *device) {
  struct forwarded allocation = {.bytes = call->bytes,
                                 .charged = round_up(call->bytes, BLOCK_ALIGNMENT),
                                 .tag = call->library};
  return forward_once(device, &allocation, make_ordered, call);
}

/* Memory that the limit does not count: a graph's, or that of a mempool which is not on a device.
 */
APART CUresult allocate_uncounted(const struct ordered_call *call) {
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemAllocAsync", .stream = call->stream});
  CUresult result = CUDA_SUCCESS;
  do result = ask_driver(call);
  while (rescue_again_unless_max(&rescue, result));
  return capture_is_running() ? result : note_unknown_block(result);
}

HOT CUresult allocate_from(const struct ordered_call *call, struct mempool *mempool,
                           struct lane *lane) {
  struct device *device = mempool->device;
  struct request request = {.lane = lane,
                            .account = mempool->account,
                            .bytes = call->bytes,
                            .thread = this_thread(),
                            .tag = call->library};
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuMemAllocAsync",
                                      .device = device,
                                      .bytes = call->bytes,
                                      .library = call->library,
                                      .ordered = lane,
                                      .from_mempool = !lane,
                                      .spillable = lane});
  if (device->fits && lane) rescue.effort = pool_first_effort(device->pool);
  int status = STATUS_OK;
  do {
    request.effort = rescue.effort;
    uint64_t block = 0;
    status = lane ? pool_allocate(device->pool, &request, &block) : STATUS_DECLINED;
    /* The driver's mempool has the last word: it may have room of its own. */
    if (status == STATUS_DECLINED || (status == STATUS_FULL && request.effort == EFFORT_LAST))
      status = (int)forward_ordered(call, device);
    else
      *call->address = block;
  } while (rescue_again_unless_max(&rescue, (CUresult)status));
  if (status == STATUS_FULL) *call->address = 0;
  if (request.rescued && request.effort == EFFORT_PLAIN) outcome_report_reuse(&rescue.call);
  if (status == STATUS_OK)
    note_allocation(device, TRACE_ORDERED, *call->address, call->bytes, call->library);
  return (CUresult)status;
}

static CUresult allocate_ordered(const struct ordered_call *call) {
  struct device *device = NULL;
  struct lane *lane = NULL;
  struct mempool *mempool = NULL;
  uint64_t id = stream_identify(call->stream);
  if (id && stream_lane(call->stream, id, &device, &lane) != CUDA_SUCCESS) lane = NULL;
  if (id && call->mempool)
    mempool = mempool_get(call->mempool);
  else if (device)
    mempool = atomic_load_explicit(&device->current_mempool, memory_order_acquire);

  if (mempool && (mempool->device != device || !mempool->served)) lane = NULL;
  if (mempool && lane && capture_may_forbid() && !capture_allows_allocation(call->stream))
    lane = NULL;
  CUresult result = mempool ? allocate_from(call, mempool, lane) : allocate_uncounted(call);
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

CUresult hook_cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool mempool,
                                      CUstream stream) {
  if (!address || !bytes || !mempool || !shim_is_active())
    return driver()->cuMemAllocFromPoolAsync(address, bytes, mempool, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, mempool, or_legacy(stream), CALLING_LIBRARY()});
}

CUresult hook_cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool mempool,
                                           CUstream stream) {
  if (!address || !bytes || !mempool || !shim_is_active())
    return driver()->cuMemAllocFromPoolAsync_ptsz(address, bytes, mempool, stream);
  return allocate_ordered(
      &(struct ordered_call){address, bytes, mempool, or_per_thread(stream), CALLING_LIBRARY()});
}
