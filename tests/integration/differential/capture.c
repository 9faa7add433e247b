/* A whole stream capture as one operation: a few calls during it, each followed by the capture's
 * status, and then a launch of the graph if there is one. It touches only blocks of its own. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>
#include <stdio.h>

enum { MOST_STEPS = 3, SIZE = 3000 };

/* An address is 0 once it is freed. */
typedef struct Capture {
  CUstream stream, side;
  Block target;               /* what the graph writes */
  CUdeviceptr plain, ordered; /* allocated before the capture, for steps to free */
  CUdeviceptr outside[MOST_STEPS], inside[MOST_STEPS]; /* allocated by steps */
  size_t step;
  CUresult (*call)(struct Capture *);
  CUresult code;
} Capture;

static CUresult forget_if_freed(CUresult code, CUdeviceptr *address) {
  if (code == CUDA_SUCCESS) *address = 0;
  return code;
}

static CUresult keep_if_granted(CUresult code, CUdeviceptr *address) {
  if (code != CUDA_SUCCESS) *address = 0;
  return code;
}

static CUresult graph_block(Capture *capture) {
  CUdeviceptr *address = &capture->inside[capture->step];
  CUresult code = keep_if_granted(cuMemAllocAsync(address, SIZE, capture->stream), address);
  if (code != CUDA_SUCCESS) return code;
  EXPECT(cuMemsetD8Async(*address, (uint8_t)below(256), SIZE, capture->stream));
  return cuMemcpyDtoDAsync(capture->target.address, *address, SIZE, capture->stream);
}

static CUresult graph_temporary(Capture *capture) {
  CUdeviceptr *address = &capture->inside[capture->step];
  CUresult code = graph_block(capture);
  return code ? code : forget_if_freed(cuMemFreeAsync(*address, capture->stream), address);
}

static CUresult graph_memset(Capture *capture) {
  return cuMemsetD8Async(capture->target.address, (uint8_t)below(256), SIZE / 2, capture->stream);
}

static CUresult graph_frees_plain(Capture *capture) {
  return forget_if_freed(cuMemFreeAsync(capture->plain, capture->stream), &capture->plain);
}

static CUresult graph_frees_ordered(Capture *capture) {
  return forget_if_freed(cuMemFreeAsync(capture->ordered, capture->stream), &capture->ordered);
}

static CUresult allocate_plain(Capture *capture) {
  CUdeviceptr *address = &capture->outside[capture->step];
  return keep_if_granted(cuMemAlloc(address, SIZE), address);
}

static CUresult allocate_aside(Capture *capture) {
  CUdeviceptr *address = &capture->outside[capture->step];
  return keep_if_granted(cuMemAllocAsync(address, SIZE, capture->side), address);
}

static CUresult allocate_on_legacy(Capture *capture) {
  CUdeviceptr *address = &capture->outside[capture->step];
  return keep_if_granted(cuMemAllocAsync(address, SIZE, CU_STREAM_LEGACY), address);
}

static CUresult free_plain(Capture *capture) {
  return forget_if_freed(cuMemFree(capture->plain), &capture->plain);
}

static CUresult free_ordered(Capture *capture) {
  return forget_if_freed(cuMemFree(capture->ordered), &capture->ordered);
}

static CUresult free_plain_aside(Capture *capture) {
  return forget_if_freed(cuMemFreeAsync(capture->plain, capture->side), &capture->plain);
}

static CUresult free_ordered_aside(Capture *capture) {
  return forget_if_freed(cuMemFreeAsync(capture->ordered, capture->side), &capture->ordered);
}

static CUresult synchronize_aside(Capture *capture) { return cuStreamSynchronize(capture->side); }

static CUresult memory_info(Capture *capture) {
  (void)capture;
  size_t free_bytes = 0;
  size_t total = 0;
  return cuMemGetInfo(&free_bytes, &total);
}

static CUresult trim(Capture *capture) {
  (void)capture;
  return cuMemPoolTrimTo(world.pools[DEFAULT_POOL], 0);
}

static CUresult stream_id(Capture *capture) {
  unsigned long long id = 0;
  return cuStreamGetId(capture->stream, &id);
}

static CUresult legacy_id(Capture *capture) {
  (void)capture;
  unsigned long long id = 0;
  return cuStreamGetId(CU_STREAM_LEGACY, &id);
}

static CUresult stream_context(Capture *capture) {
  CUcontext context = NULL;
  return cuStreamGetCtx(capture->stream, &context);
}

#define STEP(call, any_thread)                                                                     \
  { #call, call, any_thread }
static const struct {
  const char *name;
  CUresult (*call)(Capture *);
  bool any_thread; /* it does not name the capturing stream, which may be this thread's own */
} steps[] = {
    STEP(graph_block, false),
    STEP(graph_temporary, false),
    STEP(graph_memset, false),
    STEP(graph_frees_plain, false),
    STEP(graph_frees_ordered, false),
    STEP(allocate_plain, true),
    STEP(allocate_aside, true),
    STEP(allocate_on_legacy, true),
    STEP(free_plain, true),
    STEP(free_ordered, true),
    STEP(free_plain_aside, true),
    STEP(free_ordered_aside, true),
    STEP(synchronize_aside, true),
    STEP(memory_info, true),
    STEP(trim, true),
    STEP(stream_id, false),
    STEP(legacy_id, true),
    STEP(stream_context, false),
};

static void make_call(void *argument) {
  Capture *capture = argument;
  capture->code = capture->call(capture);
}

static void take_step(Capture *capture) {
  size_t step = below(COUNT(steps));
  while (steps[step].call == free_ordered && !world.risky) step = below(COUNT(steps));
  Caller caller = steps[step].any_thread && one_in(2) ? THREAD : HERE;
  capture->call = steps[step].call;
  call_as(caller, make_call, capture);
  char field[64];
  snprintf(field, sizeof field, "%s%s", caller == THREAD ? "thread_" : "", steps[step].name);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  EXPECT(cuStreamIsCapturing(capture->stream, &status));
  const char *state = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? "capturing" : "broken";
  if (capture->code == CUDA_SUCCESS)
    note(field, "ok:%s", state);
  else
    note(field, "e%d:%s", (int)capture->code, state);
}

static void launch(Capture *capture, CUgraph graph) {
  CUgraphExec executable = NULL;
  if (!note_code("instantiate", cuGraphInstantiateWithFlags(&executable, graph, 0))) return;
  bool launched = note_code("launch", cuGraphLaunch(executable, capture->stream));
  note("checksum", "%" PRIx64, checksum(&capture->target));
  for (size_t i = 0; launched && i < MOST_STEPS; i++) {
    CUdeviceptr address = capture->inside[i];
    if (address)
      note_code("free_graph_block",
                one_in(2) ? cuMemFree(address) : cuMemFreeAsync(address, capture->stream));
  }
  EXPECT(cuStreamSynchronize(capture->stream));
  EXPECT(cuGraphExecDestroy(executable));
}

/* For a block that may be a pool's. */
static CUresult free_leftover(const Capture *capture, CUdeviceptr address) {
  return world.risky ? cuMemFree(address) : cuMemFreeAsync(address, capture->side);
}

void capture(void) {
  static const char *const modes[] = {"global", "thread_local", "relaxed"};
  size_t mode = below(COUNT(modes));
  size_t stream = PER_THREAD + below(NON_BLOCKING_2 - PER_THREAD);
  announce("capture:%s stream=%s", modes[mode], stream_names[stream]);
  Capture capture = {.stream = world.current->streams[stream],
                     .side = world.current->streams[NON_BLOCKING_2],
                     .target = {.size = SIZE, .context = world.current, .stream = stream}};
  EXPECT(cuMemAlloc(&capture.target.address, SIZE));
  EXPECT(cuMemAlloc(&capture.plain, SIZE));
  EXPECT(cuMemAllocAsync(&capture.ordered, SIZE, capture.side));
  paint(&capture.target);
  EXPECT(cuStreamSynchronize(capture.side));
  if (note_code("begin", cuStreamBeginCapture(capture.stream, (CUstreamCaptureMode)mode))) {
    for (size_t count = 1 + below(MOST_STEPS); capture.step < count; capture.step++)
      take_step(&capture);
    CUgraph graph = NULL;
    if (note_code("end", cuStreamEndCapture(capture.stream, &graph))) {
      launch(&capture, graph);
      EXPECT(cuGraphDestroy(graph));
    }
  }
  EXPECT(cuCtxSynchronize());
  for (size_t i = 0; i < MOST_STEPS; i++) EXPECT(free_leftover(&capture, capture.outside[i]));
  note_code("plain_left", cuMemFree(capture.plain));
  note_code("ordered_left", free_leftover(&capture, capture.ordered));
  EXPECT(cuMemFree(capture.target.address));
}
