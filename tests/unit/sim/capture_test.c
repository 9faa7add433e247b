/* Which calls break a stream capture. */
#include "tests/unit/sim/card.h"

static CUcontext context;
static CUstream capturing, side;
static CUevent event;
static CUdeviceptr plain_block, ordered_block;

static void begin(CUstreamCaptureMode mode) {
  context = open_card();
  capturing = new_stream();
  side = new_stream();
  event = new_event();
  plain_block = plain(GIB);
  ordered_block = ordered(64, side);
  OK(cuStreamBeginCapture(capturing, mode));
}

static CUresult end(void) {
  CUgraph graph = NULL;
  return cuStreamEndCapture(capturing, &graph);
}

enum { UNSAFE_CALLS = 7, FATAL_CALLS = 5 };

static CUresult unsafe_call(int which) {
  CUdeviceptr address = 0;
  switch (which) {
  case 0:
    return cuEventQuery(event);
  case 1:
    return cuStreamQuery(side);
  case 2:
    return cuMemAlloc(&address, 64);
  case 3:
    return cuMemFree(plain_block);
  case 4:
    return cuMemAllocAsync(&address, 64, side);
  case 5:
    return cuMemFreeAsync(ordered_block, side);
  default:
    return cuStreamSynchronize(side);
  }
}

static CUresult fatal_call(int which) {
  unsigned long long id = 0;
  switch (which) {
  case 0:
    return cuCtxRecordEvent(context, event);
  case 1:
    return cuCtxWaitEvent(context, event);
  case 2:
    return cuCtxSynchronize();
  case 3:
    return cuStreamGetId(capturing, &id);
  default:
    return cuStreamQuery(capturing);
  }
}

Test(capture, unsafe_calls_break_a_global_capture_and_not_a_relaxed_one) {
  for (int which = 0; which < UNSAFE_CALLS; which++) {
    begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, unsafe_call(which));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, end());
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(unsafe_call(which));
    OK(end());
  }
}

Test(capture, context_wide_calls_and_the_streams_id_break_even_a_relaxed_capture) {
  for (int which = 0; which < FATAL_CALLS; which++) {
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, fatal_call(which));
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    OK(cuStreamIsCapturing(capturing, &status));
    cr_assert_eq(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuMemFreeAsync(ordered_block, capturing));
    GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, end());
  }
}

static void *work_in_relaxed_mode(void *unused) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  OK(cuCtxSetCurrent(context));
  size_t before = taken();
  OK(cuMemFreeAsync(plain_block, side));
  OK(cuStreamSynchronize(side));
  cr_assert_eq(taken(), before - GIB);
  plain_block = plain(64);
  for (int which = 0; which < UNSAFE_CALLS; which++) OK(unsafe_call(which));
  return unused;
}

Test(capture, a_relaxed_thread_gives_memory_back_during_a_global_capture) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  on_thread(work_in_relaxed_mode, NULL);
  OK(end());
}

static void *query_event(void *code) {
  *(CUresult *)code = cuEventQuery(event);
  return NULL;
}

Test(capture, only_a_global_capture_restricts_other_threads) {
  CUresult code = CUDA_SUCCESS;
  begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  on_thread(query_event, &code);
  OK(code);
  OK(end());
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  on_thread(query_event, &code);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, code);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, end());
}

Test(capture, mapping_and_asking_for_free_memory_are_legal) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CUdeviceptr base = reserve(PAGE);
  CUmemGenericAllocationHandle page = new_page(CU_MEM_LOCATION_TYPE_DEVICE);
  map(base, page);
  OK(cuMemUnmap(base, PAGE));
  OK(cuMemRelease(page));
  size_t bytes = 0;
  OK(cuMemGetInfo(&bytes, &bytes));
  OK(end());
}

Test(capture, a_graph_cannot_free_a_block_that_no_graph_allocated) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(ordered_block, capturing));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(plain_block, capturing));
  OK(end());
  OK(cuMemFree(ordered_block));
  OK(cuMemFree(plain_block));
}

Test(capture, a_forked_capture_into_a_graph_runs_at_its_launch) {
  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  OK(cuStreamEndCapture(capturing, &graph));
  OK(cuStreamBeginCaptureToGraph(capturing, graph, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuEventRecord(event, capturing));
  OK(cuStreamWaitEvent(side, event, 0));
  OK(sim_paint(side, plain_block, 1, 9, 0));
  OK(cuEventRecord(event, side));
  OK(cuStreamWaitEvent(capturing, event, 0));
  OK(end());
  cr_assert_eq(sim_pending_all(), 0);
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphLaunch(executable, NULL));
  uint8_t value = 0;
  OK(cuMemcpyDtoH(&value, plain_block, 1));
  cr_assert_eq(value, 9);
}
