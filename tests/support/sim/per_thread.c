/* The _ptsz symbols: the same calls, with a null stream meaning the calling thread's own. */
#include "tests/support/sim/driver.h"

#if CUDA_VERSION < 12030
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                     const CUgraphNode *dependencies,
                                     const struct CUgraphEdgeData_st *edges, size_t count,
                                     CUstreamCaptureMode mode);
#endif

static CUstream own(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

SIM_API CUresult cuStreamQuery_ptsz(CUstream stream) { return cuStreamQuery(own(stream)); }

SIM_API CUresult cuStreamSynchronize_ptsz(CUstream stream) {
  return cuStreamSynchronize(own(stream));
}

SIM_API CUresult cuStreamGetId_ptsz(CUstream stream, unsigned long long *id) {
  return cuStreamGetId(own(stream), id);
}

SIM_API CUresult cuStreamGetCtx_ptsz(CUstream stream, CUcontext *context) {
  return cuStreamGetCtx(own(stream), context);
}

SIM_API CUresult cuStreamGetFlags_ptsz(CUstream stream, unsigned *flags) {
  return cuStreamGetFlags(own(stream), flags);
}

SIM_API CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  return cuStreamWaitEvent(own(stream), event, flags);
}

SIM_API CUresult cuStreamAddCallback_ptsz(CUstream stream, CUstreamCallback callback,
                                          void *argument, unsigned flags) {
  return cuStreamAddCallback(own(stream), callback, argument, flags);
}

SIM_API CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus *status) {
  return cuStreamIsCapturing(own(stream), status);
}

SIM_API CUresult cuStreamBeginCapture_ptsz(CUstream stream) {
  return cuStreamBeginCapture(own(stream));
}

SIM_API CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  return cuStreamBeginCapture_v2(own(stream), mode);
}

SIM_API CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph,
                                                  const CUgraphNode *dependencies,
                                                  const struct CUgraphEdgeData_st *edges,
                                                  size_t count, CUstreamCaptureMode mode) {
  return cuStreamBeginCaptureToGraph(own(stream), graph, dependencies, edges, count, mode);
}

SIM_API CUresult begin_recapture_ptsz(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                                      void *callback,
                                      void *argument) __asm__("cuStreamBeginRecaptureToGraph_ptsz");
CUresult begin_recapture_ptsz(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                              void *callback, void *argument) {
  return begin_recapture(own(stream), mode, graph, callback, argument);
}

SIM_API CUresult begin_cig_capture_ptsz(CUstream stream,
                                        void *parameters) __asm__("cuStreamBeginCaptureToCig_ptsz");
CUresult begin_cig_capture_ptsz(CUstream stream, void *parameters) {
  return begin_cig_capture(own(stream), parameters);
}

SIM_API CUresult end_cig_capture_ptsz(CUstream stream) __asm__("cuStreamEndCaptureToCig_ptsz");
CUresult end_cig_capture_ptsz(CUstream stream) { return end_cig_capture(own(stream)); }

SIM_API CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
  return cuStreamEndCapture(own(stream), graph);
}

SIM_API CUresult cuEventRecord_ptsz(CUevent event, CUstream stream) {
  return cuEventRecord(event, own(stream));
}

SIM_API CUresult cuGraphUpload_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphUpload(executable, own(stream));
}

SIM_API CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphLaunch(executable, own(stream));
}

SIM_API CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph,
                                                   CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
  return cuGraphInstantiateWithParams(executable, graph, parameters);
}

SIM_API CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
  return cuMemAllocAsync(address, size, own(stream));
}

SIM_API CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                              CUstream stream) {
  return cuMemAllocFromPoolAsync(address, size, pool, own(stream));
}

SIM_API CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  return cuMemFreeAsync(address, own(stream));
}

SIM_API CUresult cuMemsetD8Async_ptsz(CUdeviceptr address, unsigned char value, size_t count,
                                      CUstream stream) {
  return cuMemsetD8Async(address, value, count, own(stream));
}

SIM_API CUresult cuMemsetD32Async_ptsz(CUdeviceptr address, unsigned value, size_t count,
                                       CUstream stream) {
  return cuMemsetD32Async(address, value, count, own(stream));
}

SIM_API CUresult cuMemcpyAsync_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                    CUstream stream) {
  return cuMemcpyAsync(to, from, bytes, own(stream));
}

SIM_API CUresult cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr to, const void *from, size_t bytes,
                                           CUstream stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, own(stream));
}

SIM_API CUresult cuMemcpyDtoHAsync_v2_ptsz(void *to, CUdeviceptr from, size_t bytes,
                                           CUstream stream) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, own(stream));
}

SIM_API CUresult cuMemcpyDtoDAsync_v2_ptsz(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                           CUstream stream) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, own(stream));
}

SIM_API CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y,
                                     unsigned grid_z, unsigned block_x, unsigned block_y,
                                     unsigned block_z, unsigned shared_bytes, CUstream stream,
                                     void **parameters, void **extra) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        own(stream), parameters, extra);
}

SIM_API CUresult cuLaunchCooperativeKernel_ptsz(CUfunction function, unsigned grid_x,
                                                unsigned grid_y, unsigned grid_z, unsigned block_x,
                                                unsigned block_y, unsigned block_z,
                                                unsigned shared_bytes, CUstream stream,
                                                void **parameters) {
  return cuLaunchCooperativeKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                   shared_bytes, own(stream), parameters);
}

SIM_API CUresult cuLaunchHostFunc_ptsz(CUstream stream, CUhostFn function, void *argument) {
  return cuLaunchHostFunc(own(stream), function, argument);
}

SIM_API CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *shape, CUfunction function,
                                       void **parameters, void **extra) {
  if (!shape) return cuLaunchKernelEx(NULL, function, parameters, extra);
  CUlaunchConfig copy = *shape;
  copy.hStream = own(copy.hStream);
  return cuLaunchKernelEx(&copy, function, parameters, extra);
}
