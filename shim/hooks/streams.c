/* The hooks that create and destroy streams, and that begin and end captures. */
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

CUresult hook_cuStreamCreate(CUstream *stream, unsigned flags) {
  if (!(flags & CU_STREAM_NON_BLOCKING)) note_blocking_stream();
  RETURN_WITH_RESCUE(cuStreamCreate, IN_CONTEXT, stream, flags);
}

CUresult hook_cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  if (!(flags & CU_STREAM_NON_BLOCKING)) note_blocking_stream();
  RETURN_WITH_RESCUE(cuStreamCreateWithPriority, IN_CONTEXT, stream, flags, priority);
}

static CUresult destroy(CUresult (*call)(CUstream), CUstream stream) {
  if (!shim_is_active()) return call(stream);
  CUresult result = stream_close_lanes(stream);
  if (result == CUDA_SUCCESS && !is_default_stream(stream)) work_seal(stream, true);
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

/* While a blocking stream is captured, nothing can be recorded on the legacy one either. */
static struct capture *begin(CUstream stream, CUstreamCaptureMode mode) {
  if (!shim_is_active()) return NULL;
  work_seal(stream, false);
  work_seal(CU_STREAM_LEGACY, false);
  return capture_before_begin(stream, mode);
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

CUresult hook_cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode,
                                            CUgraph graph, void *callback, void *argument) {
  struct capture *capture = begin(or_legacy(stream), mode);
  return begun(capture,
               driver()->cuStreamBeginRecaptureToGraph(stream, mode, graph, callback, argument));
}

CUresult hook_cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                                 CUgraph graph, void *callback, void *argument) {
  struct capture *capture = begin(or_per_thread(stream), mode);
  return begun(capture, driver()->cuStreamBeginRecaptureToGraph_ptsz(stream, mode, graph, callback,
                                                                     argument));
}

/* A capture into a graphics command list behaves as a relaxed one. */
CUresult hook_cuStreamBeginCaptureToCig(CUstream stream, void *parameters) {
  struct capture *capture = begin(or_legacy(stream), CU_STREAM_CAPTURE_MODE_RELAXED);
  return begun(capture, driver()->cuStreamBeginCaptureToCig(stream, parameters));
}

CUresult hook_cuStreamBeginCaptureToCig_ptsz(CUstream stream, void *parameters) {
  struct capture *capture = begin(or_per_thread(stream), CU_STREAM_CAPTURE_MODE_RELAXED);
  return begun(capture, driver()->cuStreamBeginCaptureToCig_ptsz(stream, parameters));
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

CUresult hook_cuStreamEndCaptureToCig(CUstream stream) {
  return ended(or_legacy(stream), driver()->cuStreamEndCaptureToCig(stream));
}

CUresult hook_cuStreamEndCaptureToCig_ptsz(CUstream stream) {
  return ended(or_per_thread(stream), driver()->cuStreamEndCaptureToCig_ptsz(stream));
}
