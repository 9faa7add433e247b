/* Stream capture: its start and end, forks, and the calls that invalidate it. */
#include "tests/support/sim/driver.h"

static LIST_HEAD(, Capture) captures;

Capture *capture_find(uint64_t id) {
  Capture *capture = NULL;
  LIST_FOREACH(capture, &captures, link) {
    if (capture->id == id) break;
  }
  return capture;
}

CUresult capture_refuse(Capture *capture, CUresult code) {
  if (capture) capture->invalid = true;
  return code;
}

CUresult capture_check_unsafe(void) {
  if (this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  CUresult result = CUDA_SUCCESS;
  Capture *capture = NULL;
  LIST_FOREACH(capture, &captures, link) {
    bool forbids = capture->thread == this_thread.id
                       ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                       : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                             this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (forbids) result = capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  return result;
}

static bool involves(const Capture *capture, const Context *context, bool only_blocking) {
  for (size_t i = 0; i < capture->forks; i++) {
    const Stream *stream = capture->streams[i];
    if (!stream) continue;
    bool own = stream->context == context;
    if (only_blocking ? own && stream->queue->blocking : own || stream->context->root == context)
      return true;
  }
  return false;
}

static CUresult refuse_involved(const Context *context, bool only_blocking, CUresult code) {
  CUresult result = CUDA_SUCCESS;
  Capture *capture = NULL;
  LIST_FOREACH(capture, &captures, link) {
    if (involves(capture, context, only_blocking)) result = capture_refuse(capture, code);
  }
  return result;
}

CUresult capture_check_context(const Context *context) {
  return refuse_involved(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}
CUresult capture_check_legacy(const Context *context) {
  return refuse_involved(context, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult capture_join(Capture *capture, Stream *stream, const Clock *clock) {
  if (stream == stream->context->legacy)
    return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream->capture && stream->capture != capture) {
    stream->capture->invalid = true;
    return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  if (!stream->capture) {
    if (capture->forks == MAX_FORKS) die("a capture has more than %d streams", MAX_FORKS);
    stream->capture = capture;
    stream->fork = capture->forks++;
    capture->streams[stream->fork] = stream;
  }
  uint32_t *seen = capture->clocks[stream->fork].seen;
  for (size_t i = 0; i < capture->forks; i++) seen[i] = (uint32_t)larger(seen[i], clock->seen[i]);
  return CUDA_SUCCESS;
}

void capture_record(Stream *stream, const Command *command) {
  stream->capture->clocks[stream->fork].seen[stream->fork]++;
  graph_append(stream->capture->graph, command);
}

/* Gives the graph if `keep`. */
static CUgraph close_capture(Capture *capture, bool keep) {
  CUgraph graph = keep ? capture->graph : NULL;
  for (size_t i = 0; i < capture->forks; i++)
    if (capture->streams[i]) capture->streams[i]->capture = NULL;
  if (!keep && capture->owns_graph) graph_destroy(capture->graph);
  LIST_REMOVE(capture, link);
  free(capture);
  return graph;
}

void capture_leave(Stream *stream) {
  if (stream->fork)
    stream->capture->streams[stream->fork] = NULL;
  else
    close_capture(stream->capture, false);
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode, CUgraph graph) {
  static uint64_t capture_count;
  REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  TRY(stream_healthy(stream, &stream));
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  Capture *capture = NEW(Capture);
  *capture = (Capture){.id = ++capture_count,
                       .thread = this_thread.id,
                       .mode = mode,
                       .graph = graph ? graph : graph_new(),
                       .owns_graph = !graph,
                       .forks = 1,
                       .streams = {stream}};
  LIST_INSERT_HEAD(&captures, capture, link);
  stream->capture = capture;
  stream->fork = 0;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(cuStreamBeginCapture);
  return begin(stream, mode, NULL);
}

SIM_API CUresult cuStreamBeginCapture(CUstream stream) {
  return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/* A graph runs in the order of recording, which meets any dependencies. */
SIM_API CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                             const CUgraphNode *dependencies,
                                             const struct CUgraphEdgeData_st *edges, size_t count,
                                             CUstreamCaptureMode mode) {
  ENTER(cuStreamBeginCaptureToGraph);
  (void)edges;
  REQUIRE(graph_exists(graph) && (dependencies || !count));
  return begin(stream, mode, graph);
}

/* The work is added to the graph, and not matched with its nodes. */
CUresult begin_recapture(CUstream stream, CUstreamCaptureMode mode, CUgraph graph, void *callback,
                         void *argument) {
  ENTER(cuStreamBeginRecaptureToGraph);
  REQUIRE(graph_exists(graph));
  if (callback || argument) die("a recapture with a callback is not simulated");
  return begin(stream, mode, graph);
}

/* There is no graphics queue, so the captured work never runs. */
CUresult begin_cig_capture(CUstream stream, void *parameters) {
  ENTER(cuStreamBeginCaptureToCig);
  REQUIRE(parameters);
  return begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED, NULL);
}

static CUresult end(CUstream stream, CUgraph *graph) {
  TRY(stream_find(stream, &stream));
  Capture *capture = stream->capture;
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (stream->fork) return capture_refuse(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  CUresult result = CUDA_SUCCESS;
  for (size_t i = 1; i < capture->forks; i++)
    if (capture->clocks[0].seen[i] != capture->clocks[i].seen[i])
      result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  if (capture->invalid) result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread.id)
    result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
  CUgraph captured = close_capture(capture, graph && result == CUDA_SUCCESS);
  if (graph) *graph = captured;
  return result;
}

SIM_API CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER(cuStreamEndCapture);
  return end(stream, graph);
}

CUresult end_cig_capture(CUstream stream) {
  ENTER(cuStreamEndCaptureToCig);
  return end(stream, NULL);
}

SIM_API CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  ENTER(cuStreamIsCapturing);
  REQUIRE(status);
  TRY(stream_healthy(stream, &stream));
  const Capture *capture = NULL;
  LIST_FOREACH(capture, &captures, link) {
    if (stream == stream->context->legacy && involves(capture, stream->context, true))
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  if (!stream->capture)
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
  else
    *status = stream->capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  ENTER(cuThreadExchangeStreamCaptureMode);
  REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  CUstreamCaptureMode previous = this_thread.capture_mode;
  this_thread.capture_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}
