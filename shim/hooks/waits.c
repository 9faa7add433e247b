/* Work that waits for something else, and so may never end. The fences of earlier frees go ahead of
 * it, or their memory could not be had until it does. */
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"

/* The work waits for the host or the outside, so another stream would rather not queue behind it.
 */
static void before_stall(CUstream stream) {
  if (!devices()) return;
  devices_seal(stream);
  uint64_t id = stream_identify(stream);
  struct device *device = NULL;
  struct lane *lane = NULL;
  if (id && stream_lane(stream, id, &device, &lane) == CUDA_SUCCESS)
    arena_note_stall(&device->pool.arena, lane);
}

CUresult hook_cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
  before_stall(or_legacy(stream));
  return driver()->cuLaunchHostFunc(stream, function, argument);
}

CUresult hook_cuLaunchHostFunc_ptsz(CUstream stream, CUhostFn function, void *argument) {
  before_stall(or_per_thread(stream));
  return driver()->cuLaunchHostFunc_ptsz(stream, function, argument);
}

CUresult hook_cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *argument,
                                  unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamAddCallback(stream, function, argument, flags);
}

CUresult hook_cuStreamAddCallback_ptsz(CUstream stream, CUstreamCallback function, void *argument,
                                       unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamAddCallback_ptsz(stream, function, argument, flags);
}

CUresult hook_cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                  unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamWaitValue32(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue32_ptsz(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                       unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamWaitValue32_ptsz(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                     unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamWaitValue32_v2(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue32_v2_ptsz(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                          unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamWaitValue32_v2_ptsz(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                  unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamWaitValue64(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue64_ptsz(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                       unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamWaitValue64_ptsz(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                     unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamWaitValue64_v2(stream, address, value, flags);
}

CUresult hook_cuStreamWaitValue64_v2_ptsz(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                          unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamWaitValue64_v2_ptsz(stream, address, value, flags);
}

CUresult hook_cuStreamBatchMemOp(CUstream stream, unsigned count, void *operations,
                                 unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamBatchMemOp(stream, count, operations, flags);
}

CUresult hook_cuStreamBatchMemOp_ptsz(CUstream stream, unsigned count, void *operations,
                                      unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamBatchMemOp_ptsz(stream, count, operations, flags);
}

CUresult hook_cuStreamBatchMemOp_v2(CUstream stream, unsigned count, void *operations,
                                    unsigned flags) {
  before_stall(or_legacy(stream));
  return driver()->cuStreamBatchMemOp_v2(stream, count, operations, flags);
}

CUresult hook_cuStreamBatchMemOp_v2_ptsz(CUstream stream, unsigned count, void *operations,
                                         unsigned flags) {
  before_stall(or_per_thread(stream));
  return driver()->cuStreamBatchMemOp_v2_ptsz(stream, count, operations, flags);
}

CUresult hook_cuWaitExternalSemaphoresAsync(const void *semaphores, const void *parameters,
                                            unsigned count, CUstream stream) {
  before_stall(or_legacy(stream));
  return driver()->cuWaitExternalSemaphoresAsync(semaphores, parameters, count, stream);
}

CUresult hook_cuWaitExternalSemaphoresAsync_ptsz(const void *semaphores, const void *parameters,
                                                 unsigned count, CUstream stream) {
  before_stall(or_per_thread(stream));
  return driver()->cuWaitExternalSemaphoresAsync_ptsz(semaphores, parameters, count, stream);
}

/* This is also how a stream joins a capture, where a later fence would land in the graph. */
CUresult hook_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  devices_seal(stream);
  return driver()->cuStreamWaitEvent(stream, event, flags);
}

CUresult hook_cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  devices_seal(or_per_thread(stream));
  return driver()->cuStreamWaitEvent_ptsz(stream, event, flags);
}

CUresult hook_cuCtxWaitEvent(CUcontext context, CUevent event) {
  devices_seal_all();
  return driver()->cuCtxWaitEvent(context, event);
}

CUresult hook_cuGreenCtxWaitEvent(void *context, CUevent event) {
  devices_seal_all();
  return driver()->cuGreenCtxWaitEvent(context, event);
}
