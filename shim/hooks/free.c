/* cuMemFree and cuMemFreeAsync. Either takes a block of the cache, the arena or the driver. */
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/forward.h"
#include "shim/hooks/hook.h"
#include "shim/hooks/ipc.h"
#include "shim/rescue/flush.h"

/* An address at which no block can start. The driver does not know the arena's blocks, so it is
 * given this one, to learn which error it has for the rest of the call. */
static CUdeviceptr unfreeable(CUdeviceptr address) { return address | 1; }

static CUresult allocate_token(const struct context *context, CUdeviceptr *token) {
  CUresult result = driver()->cuMemAlloc_v2(token, 1);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  (void)device_trim(context->device->card.ordinal);
  return driver()->cuMemAlloc_v2(token, 1);
}

/* During a capture, the driver's own free is the one context-wide wait that is allowed. */
CUresult wait_as_a_free_does(struct context *context) {
  int status = cuda_backend.context_wait(context);
  if (status != STATUS_DECLINED) return (CUresult)status;
  bool pushed = false;
  CUdeviceptr token = 0;
  CUresult result = context_push(context, &pushed);
  if (result == CUDA_SUCCESS) result = allocate_token(context, &token);
  if (result == CUDA_SUCCESS) result = driver()->cuMemFree_v2(token);
  if (pushed) context_pop();
  return result;
}

/* As bare, the free of a stream-ordered block does not wait. That of a spilled plain one does. */
static CUresult before_arena_free(struct device *device, CUdeviceptr address) {
  unsigned long long id = 0;
  CUresult result = driver()->cuCtxGetId(NULL, &id); /* fails after a kernel's fault */
  if (result == CUDA_ERROR_INVALID_CONTEXT) result = CUDA_SUCCESS;
  if (result != CUDA_SUCCESS) result = driver()->cuMemFree_v2(unfreeable(address));
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE) return result;
  if (capture_may_forbid() && (result = capture_result_of_free(device, NULL))) return result;
  contexts_finish_postponed();
  struct block_info block;
  if (!pool_has_plain_in_arena(device->pool) ||
      pool_describe(device->pool, address, &block) != STATUS_OK)
    return CUDA_SUCCESS;
  return block.context && block.address == address ? wait_as_a_free_does(block.context)
                                                   : CUDA_SUCCESS;
}

APART CUresult free_in_arena(struct device *device, CUdeviceptr address) {
  struct block_info block;
  CUresult result = before_arena_free(device, address);
  if (result == CUDA_SUCCESS)
    result = (CUresult)pool_free(device->pool, &(struct free_request){0}, address, &block);
  if (result != CUDA_SUCCESS) return result;
  note_free(device, &block);
  /* Some programs free a block that kernels still use. Its pages stay while any may be running. */
  struct context *context = pool_has_surplus(device->pool) ? context_on(device) : NULL;
  if (context && backend_context_is_idle(context)) pool_shed(device->pool);
  return result;
}

/* Declines a block that no cache has. */
HOT int free_in_cache(CUdeviceptr address, CUstream stream, struct device **device,
                      struct block_info *block) {
  struct free_request request = {.stream = stream,
                                 .postpone = !stream && options.free == FREE_ASYNC};
  if (request.postpone) devices_seal(NULL);
  for (*device = devices(); *device; *device = (*device)->next) {
    int status = pool_free((*device)->pool, &request, address, block);
    if (status == STATUS_OK) note_free(*device, block);
    if (status != STATUS_DECLINED) return status;
  }
  return STATUS_DECLINED;
}

CUresult hook_cuMemFree_v2(CUdeviceptr address) {
  if (!address || !shim_is_active()) return driver()->cuMemFree_v2(address);
  flush_progress();
  struct device *device = device_of_arena_address(address);
  if (device) return work_note_result(free_in_arena(device, address));
  struct block_info block;
  int status = free_in_cache(address, NULL, &device, &block);
  /* The driver has that block, but the program has freed it already. */
  if (status == STATUS_INVALID) return driver()->cuMemFree_v2(unfreeable(address));
  if (status != STATUS_DECLINED) return work_note_result((CUresult)status);
  contexts_finish_postponed();
  struct forwarded_free freeing = forward_before_free(FORWARDED_BLOCK, address);
  return work_note_result(forward_after_free(&freeing, driver()->cuMemFree_v2(address)));
}

static CUresult free_in_arena_ordered(struct device *device, CUdeviceptr address, CUstream stream) {
  uint64_t id = stream_identify(stream);
  if (!id) return driver()->cuMemFreeAsync(unfreeable(address), stream);
  struct free_request request = {.thread = this_thread()};
  struct block_info block;
  CUresult result = capture_may_forbid() ? capture_result_of_free(device, stream) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS) result = stream_lane(stream, id, &device, &request.lane);
  if (result == CUDA_SUCCESS) result = (CUresult)pool_free(device->pool, &request, address, &block);
  if (result != CUDA_SUCCESS) return result;
  /* Here the event also orders the blocking streams among themselves, as the free does bare. */
  if (stream == CU_STREAM_LEGACY && has_blocking_streams) (void)lane_seal(request.lane);
  note_free(device, &block);
  return result;
}

/* A free that the driver makes in stream order gets a fence too, so that it can be drained. */
APART void fence_forwarded(struct device *device, CUstream stream, uint64_t bytes) {
  uint64_t id = stream_identify(stream);
  struct lane *lane = NULL;
  if (id && stream_lane(stream, id, &device, &lane) == CUDA_SUCCESS)
    lane_note_forwarded(lane, bytes);
}

static CUresult free_ordered(CUdeviceptr address, CUstream stream) {
  struct device *device = device_of_arena_address(address);
  if (device) return free_in_arena_ordered(device, address, stream);
  struct block_info block;
  int status = free_in_cache(address, stream, &device, &block);
  if (status == STATUS_INVALID) return driver()->cuMemFreeAsync(unfreeable(address), stream);
  if (status == STATUS_DECLINED) {
    struct forwarded_free freeing = forward_before_free(FORWARDED_BLOCK, address);
    status = (int)forward_after_free(&freeing, driver()->cuMemFreeAsync(address, stream));
    device = freeing.device;
    block.bytes = freeing.bytes;
  }
  if (status == STATUS_OK && device) fence_forwarded(device, stream, block.bytes);
  return (CUresult)status;
}

CUresult hook_cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  if (!address || !shim_is_active()) return driver()->cuMemFreeAsync(address, stream);
  return free_ordered(address, or_legacy(stream));
}

CUresult hook_cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  if (!address || !shim_is_active()) return driver()->cuMemFreeAsync_ptsz(address, stream);
  return free_ordered(address, or_per_thread(stream));
}
