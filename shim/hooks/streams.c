/* The end of a stream, and the beginning and end of its captures. */
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"

static CUresult destroy(CUresult (*call)(CUstream), CUstream stream) {
  if (!shim_is_active()) return call(stream);
  CUresult result = stream_close_lanes(stream);
  if (result == CUDA_SUCCESS) result = call(stream);
  if (result == CUDA_SUCCESS) capture_forget_stream(stream);
  return result;
}

CUresult hook_cuStreamDestroy(CUstream stream) {
  return destroy(driver()->cuStreamDestroy, stream);
}

CUresult hook_cuStreamDestroy_v2(CUstream stream) {
  return destroy(driver()->cuStreamDestroy_v2, stream);
}

static struct capture *begin(CUstream stream, CUstreamCaptureMode mode) {
  return shim_is_active() ? capture_before_begin(stream, mode) : NULL;
}

static CUresult begun(struct capture *capture, CUresult result) {
  capture_after_begin(capture, result == CUDA_SUCCESS);
  return result;
}

CUresult hook_cuStreamBeginCapture(CUstream stream) {
  struct capture *capture = begin(or_legacy(stream), CU_STREAM_CAPTURE_MODE_GLOBAL);
  return begun(capture, driver()->cuStreamBeginCapture(stream));
}

CUresult hook_cuStreamBeginCapture_ptsz(CUstream stream) {
  struct capture *capture = begin(or_per_thread(stream), CU_STREAM_CAPTURE_MODE_GLOBAL);
  return begun(capture, driver()->cuStreamBeginCapture_ptsz(stream));
}

CUresult hook_cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  struct capture *capture = begin(or_legacy(stream), mode);
  return begun(capture, driver()->cuStreamBeginCapture_v2(stream, mode));
}

CUresult hook_cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  struct capture *capture = begin(or_per_thread(stream), mode);
  return begun(capture, driver()->cuStreamBeginCapture_v2_ptsz(stream, mode));
}

CUresult hook_cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const void *nodes,
                                          const void *edges, size_t count,
                                          CUstreamCaptureMode mode) {
  struct capture *capture = begin(or_legacy(stream), mode);
  return begun(capture,
               driver()->cuStreamBeginCaptureToGraph(stream, graph, nodes, edges, count, mode));
}

CUresult hook_cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const void *nodes,
                                               const void *edges, size_t count,
                                               CUstreamCaptureMode mode) {
  struct capture *capture = begin(or_per_thread(stream), mode);
  return begun(capture, driver()->cuStreamBeginCaptureToGraph_ptsz(stream, graph, nodes, edges,
                                                                   count, mode));
}

/* Some errors end the capture and some do not, so the stream is asked. */
static CUresult ended(CUstream stream, CUresult result) {
  if (!shim_is_active()) return result;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (result == CUDA_SUCCESS || (driver()->cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                                 status == CU_STREAM_CAPTURE_STATUS_NONE))
    capture_forget_stream(stream);
  return result;
}

CUresult hook_cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return ended(or_legacy(stream), driver()->cuStreamEndCapture(stream, graph));
}

CUresult hook_cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
  return ended(or_per_thread(stream), driver()->cuStreamEndCapture_ptsz(stream, graph));
}
