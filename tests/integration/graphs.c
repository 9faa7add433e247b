/* Stream capture and graphs. Nothing that gpushim does may invalidate a capture. */
#include "tests/support/harness/program.h"

#define EVERY_MODE .each = {"CAPTURE=global", "CAPTURE=thread-local", "CAPTURE=relaxed"}

static CUstream begin_capture(void) {
  CUstream stream = new_stream();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  if (setting_is("CAPTURE", "thread-local")) mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  if (setting_is("CAPTURE", "relaxed")) mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  OK(cuStreamBeginCapture(stream, mode));
  return stream;
}

static void end_and_replay(CUstream stream, int times) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  for (int i = 0; i < times; i++) OK(cuGraphLaunch(executable, stream));
  OK(cuStreamSynchronize(stream));
}

static void use_a_temporary(CUstream stream) {
  CUdeviceptr block = allocate_on(4 * MIB, stream);
  use(block, 4 * MIB, stream);
  OK(cuMemFreeAsync(block, stream));
}

static uint64_t graph_memory(void) {
  uint64_t bytes = 0;
  OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
  return bytes;
}

static void order(CUstream first, CUstream second) {
  CUevent event = NULL;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuEventRecord(event, first));
  OK(cuStreamWaitEvent(second, event, 0));
}

CASE(captured_allocations_belong_to_the_graph, ALWAYS, EVERY_MODE) {
  start();
  use_a_temporary(NULL);
  CUstream stream = begin_capture();
  use_a_temporary(stream);
  end_and_replay(stream, 3);
  EQUAL(graph_memory(), 4 * MIB);
}

CASE(a_capture_forks_to_a_stream_with_pending_frees, ALWAYS, EVERY_MODE) {
  start();
  CUstream fork = new_stream();
  use_a_temporary(fork);
  CUstream stream = begin_capture();
  order(stream, fork);
  use_a_temporary(fork);
  order(fork, stream);
  end_and_replay(stream, 2);
  EQUAL(graph_memory(), 4 * MIB);
  CUstream other = new_stream();
  use_a_temporary(other);
  use_a_temporary(fork);
  OK(cuCtxSynchronize());
}

CASE(a_capture_begins_on_a_stream_with_pending_frees, ALWAYS, .env = {"GPUSHIM_IDLE=10ms"}) {
  start();
  CUstream stream = new_stream();
  use_a_temporary(stream);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  use_a_temporary(stream);
  sleep_ms(60);
  end_and_replay(stream, 1);
  EVENTUALLY(taken_from(0) == graph_memory());
}

CASE(a_capture_goes_into_an_existing_graph, ALWAYS) {
  CUgraph graph = NULL;
  start();
  CUstream stream = new_stream();
  use_a_temporary(stream);
  CUdeviceptr plain = allocate(MIB);
  OK(cuGraphCreate(&graph, 0));
  OK(capture_to_graph(stream, graph, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
  use_a_temporary(stream);
  OK(cuMemFree(plain));
  end_and_replay(stream, 2);
  EQUAL(graph_memory(), 4 * MIB);
}

CASE(a_graphs_block_is_freed_outside_it, ALWAYS) {
  start();
  for (int i = 0; i < 2; i++) {
    CUstream stream = begin_capture();
    CUdeviceptr block = allocate_on(MIB, stream);
    OK(sim_paint(stream, block, MIB, 3, 0));
    end_and_replay(stream, 1);
    expect_bytes(block, MIB, 3, stream);
    OK(i ? cuMemFree(block) : cuMemFreeAsync(block, stream));
    EQUAL(sim_count_objects().pool_blocks, 0);
  }
}

CASE(a_capture_refuses_to_free_an_older_block, ALWAYS, BOTH_STORES) {
  start();
  CUdeviceptr block = take(MIB, NULL);
  CUstream stream = begin_capture();
  OK(sim_paint(stream, block, MIB, 3, 0));
  REFUSED(cuMemFreeAsync(block, stream), INVALID_VALUE);
  end_and_replay(stream, 1);
  expect_bytes(block, MIB, 3, stream);
  give(block, stream);
}

CASE(a_global_capture_refuses_what_it_refuses_bare, ALWAYS,
     .each = {"CALL=cuMemAlloc", "CALL=cuMemFree", "CALL=cuMemAllocAsync", "CALL=cuMemFreeAsync"}) {
  CUgraph graph = NULL;
  CUdeviceptr block = 0;
  start();
  CUstream other = new_stream();
  CUdeviceptr plain = allocate(MIB);
  CUdeviceptr ordered = allocate_on(MIB, other);
  OK(cuMemFree(allocate(MIB)));
  CUstream stream = begin_capture();
  if (setting_is("CALL", "cuMemAlloc"))
    REFUSED(cuMemAlloc(&block, MIB), STREAM_CAPTURE_UNSUPPORTED);
  if (setting_is("CALL", "cuMemFree")) REFUSED(cuMemFree(plain), STREAM_CAPTURE_UNSUPPORTED);
  if (setting_is("CALL", "cuMemAllocAsync"))
    REFUSED(cuMemAllocAsync(&block, MIB, other), STREAM_CAPTURE_UNSUPPORTED);
  if (setting_is("CALL", "cuMemFreeAsync"))
    REFUSED(cuMemFreeAsync(ordered, other), STREAM_CAPTURE_UNSUPPORTED);
  REFUSED(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
  OK(cuMemFree(plain));
  OK(cuMemFreeAsync(ordered, other));
}

static void relax(void) {
  OK(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
}

static void *allocate_and_free(void *context) {
  OK(cuCtxSetCurrent(context));
  if (setting_is("CAPTURE", "global")) relax();
  CUstream stream = new_stream();
  for (size_t i = 1; i <= 4; i++) {
    CUdeviceptr block = allocate(i * i * 100 * MIB);
    use(block, MIB, stream);
    OK(cuMemFree(block));
    EQUAL(sim_pending(stream), 0);
    use_a_temporary(stream);
    OK(cuStreamSynchronize(stream));
    AT_LEAST(reported_free(), CARD / 2);
  }
  return NULL;
}

CASE(another_thread_allocates_and_frees_meanwhile, ALWAYS, EVERY_MODE) {
  CUcontext context = start();
  CUstream stream = begin_capture();
  use_a_temporary(stream);
  in_thread(allocate_and_free, context);
  end_and_replay(stream, 1);
}

static void *ask_for_much(void *context) {
  CUdeviceptr block = 0;
  OK(cuCtxSetCurrent(context));
  if (setting_is("CAPTURE", "global")) relax();
  RESCUED(cuMemAlloc(&block, 8 * GIB));
  return NULL;
}

CASE(another_thread_runs_the_ladder_meanwhile, ALWAYS, .says = "rescued", EVERY_MODE) {
  CUcontext context = start();
  OK(cuMemFree(allocate(4 * MIB)));
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  CUstream stream = begin_capture();
  use_a_temporary(stream);
  in_thread(ask_for_much, context);
  end_and_replay(stream, 1);
  expect_survivors(&crowd);
}

CASE(idle_memory_goes_back_around_a_capture, ALWAYS, .env = {"GPUSHIM_IDLE=20ms"}, EVERY_MODE) {
  start();
  use_a_temporary(NULL);
  OK(cuMemFree(allocate(4 * MIB)));
  OK(cuCtxSynchronize());
  CUstream stream = begin_capture();
  sleep_ms(150);
  end_and_replay(stream, 1);
  EVENTUALLY(taken_from(0) == 0);
}

CASE(the_threads_capture_mode_is_kept, ALWAYS, .talks = true) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  CUdeviceptr block = 0;
  start();
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  use_a_temporary(NULL);
  OK(cuMemFree(allocate(4 * GIB)));
  REFUSED(cuMemAlloc(&block, 2 * CARD), OUT_OF_MEMORY);
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  EQUAL(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CASE(pooling_resumes_after_a_capture, POOL, .env = {"GPUSHIM_IDLE=never"},
     .each = {"END=normally", "END=invalidated", "END=stream destroyed"}) {
  CUgraph graph = NULL;
  start();
  CUstream stream = begin_capture();
  if (setting_is("END", "normally")) end_and_replay(stream, 1);
  if (setting_is("END", "stream destroyed")) OK(cuStreamDestroy(stream));
  if (setting_is("END", "invalidated")) {
    REFUSED(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    REFUSED(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
  }
  OK(cuMemFree(allocate(MIB)));
  allocate_on(MIB, NULL);
  EQUAL(sim_count_objects().blocks, 1);
  EQUAL(sim_count_objects().pool_blocks, 0);
}
