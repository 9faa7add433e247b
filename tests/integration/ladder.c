/* The reclaim ladder: what it rescues, how long it waits, and how it fails. */
#include "tests/support/harness/program.h"

#include <pthread.h>

#define REQUEST (8 * GIB)
#define REQUEST_IMAGE SIM_IMAGE "8G"
#define REQUEST_STACK (KIB + REQUEST / SIM_RESIDENT_THREADS)

CASE(the_training_job_finishes, ALWAYS | OFF, .env = {"SIM_MEMORY=80G"}, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  RESCUED(cuMemAlloc(&block, REQUEST));
  use(block, REQUEST, NULL);
  expect_survivors(&crowd);
  OK(cuCtxSynchronize());
  OK(cuMemFree(block));
}

CASE(a_stream_ordered_request_is_met, ALWAYS, .talks = true,
     .each = {"ON=same stream", "ON=other stream", "ON=other pool", "ON=shareable pool"}) {
  CUdeviceptr block = 0;
  start();
  CUstream stream = new_stream();
  CUmemoryPool pool = default_pool(0);
  if (setting_is("ON", "other pool")) pool = new_pool(CU_MEM_HANDLE_TYPE_NONE, 0);
  if (setting_is("ON", "shareable pool"))
    pool = new_pool(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  struct crowd crowd =
      crowd_with_pending_frees(setting_is("ON", "same stream") ? stream : new_stream());
  RESCUED(cuMemAllocFromPoolAsync(&block, REQUEST, pool, stream));
  use(block, REQUEST, stream);
  OK(cuStreamSynchronize(stream));
  expect_survivors(&crowd);
}

static CUresult consume_array(void) {
  CUarray array = NULL;
  CUmipmappedArray mipmap = NULL;
  CUDA_ARRAY_DESCRIPTOR flat = {
      .Width = 32768, .Height = 16384, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 4};
  CUDA_ARRAY3D_DESCRIPTOR cube = {
      .Width = 1024, .Height = 1024, .Depth = 512, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 4};
  if (setting_is("CALL", "cuArrayCreate")) return cuArrayCreate(&array, &flat);
  if (setting_is("CALL", "cuArray3DCreate")) return cuArray3DCreate(&array, &cube);
  EXPECT(setting_is("CALL", "cuMipmappedArrayCreate"));
  return cuMipmappedArrayCreate(&mipmap, &cube, 1);
}

static CUresult consume_code(void) {
  CUmodule module = NULL;
  CUlibrary library = NULL;
  if (setting_is("CALL", "cuModuleLoad")) return cuModuleLoad(&module, REQUEST_IMAGE);
  if (setting_is("CALL", "cuModuleLoadData")) return cuModuleLoadData(&module, REQUEST_IMAGE);
  if (setting_is("CALL", "cuModuleLoadDataEx"))
    return cuModuleLoadDataEx(&module, REQUEST_IMAGE, 0, NULL, NULL);
  if (setting_is("CALL", "cuModuleLoadFatBinary"))
    return cuModuleLoadFatBinary(&module, REQUEST_IMAGE);
  if (setting_is("CALL", "cuLibraryLoadData"))
    return cuLibraryLoadData(&library, REQUEST_IMAGE, NULL, NULL, 0, NULL, NULL, 0);
  if (setting_is("CALL", "cuLibraryLoadFromFile"))
    return cuLibraryLoadFromFile(&library, REQUEST_IMAGE, NULL, NULL, 0, NULL, NULL, 0);
  return consume_array();
}

static CUresult consume(CUstream stream, CUgraphExec graph) {
  CUdeviceptr block = 0;
  size_t pitch = 0;
  CUmemGenericAllocationHandle pages = 0;
  CUmemAllocationProp properties = device_pages();
  void *deep[] = {&(sim_work){.stack_bytes = REQUEST_STACK}};
  CUlaunchConfig shape = {.gridDimX = 1,
                          .gridDimY = 1,
                          .gridDimZ = 1,
                          .blockDimX = 1,
                          .blockDimY = 1,
                          .blockDimZ = 1,
                          .hStream = stream};
  if (setting_is("CALL", "cuMemAllocPitch"))
    return cuMemAllocPitch(&block, &pitch, MIB, REQUEST / MIB, 4);
  if (setting_is("CALL", "cuMemCreate")) return cuMemCreate(&pages, REQUEST, &properties, 0);
  if (setting_is("CALL", "cuCtxSetLimit")) return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, REQUEST_STACK);
  if (setting_is("CALL", "cuLaunchKernel"))
    return cuLaunchKernel(sim_function(), 1, 1, 1, 1, 1, 1, 0, stream, deep, NULL);
  if (setting_is("CALL", "cuLaunchKernelEx"))
    return cuLaunchKernelEx(&shape, sim_function(), deep, NULL);
  if (setting_is("CALL", "cuLaunchCooperativeKernel"))
    return cuLaunchCooperativeKernel(sim_function(), 1, 1, 1, 1, 1, 1, 0, stream, deep);
  if (setting_is("CALL", "cuGraphLaunch")) return cuGraphLaunch(graph, stream);
  if (setting_is("CALL", "cuGraphUpload")) return cuGraphUpload(graph, stream);
  return consume_code();
}

static CUgraphExec graph_that_allocates(CUstream stream) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUdeviceptr block = allocate_on(REQUEST, stream);
  OK(cuMemFreeAsync(block, stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

#define EVERY_CONSUMER                                                                             \
  .each = {                                                                                        \
      "CALL=cuMemAllocPitch",   "CALL=cuMemCreate",           "CALL=cuCtxSetLimit",                \
      "CALL=cuLaunchKernel",    "CALL=cuLaunchKernelEx",      "CALL=cuLaunchCooperativeKernel",    \
      "CALL=cuGraphLaunch",     "CALL=cuGraphUpload",         "CALL=cuModuleLoad",                 \
      "CALL=cuModuleLoadData",  "CALL=cuModuleLoadDataEx",    "CALL=cuModuleLoadFatBinary",        \
      "CALL=cuLibraryLoadData", "CALL=cuLibraryLoadFromFile", "CALL=cuArrayCreate",                \
      "CALL=cuArray3DCreate",   "CALL=cuMipmappedArrayCreate"}

CASE(every_consumer_is_rescued, BARE | POOL | RESCUE, .says = "rescued", EVERY_CONSUMER) {
  start();
  CUstream stream = new_stream();
  CUgraphExec graph = graph_that_allocates(stream);
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  RESCUED(consume(stream, graph));
  OK(cuCtxSynchronize());
  expect_survivors(&crowd);
}

CASE(every_consumer_gets_what_is_idle, BARE | POOL, .talks = true,
     .env = {"SIM_MEMORY=10G", "GPUSHIM_IDLE=never"}, EVERY_CONSUMER) {
  start();
  CUstream stream = new_stream();
  CUgraphExec graph = graph_that_allocates(stream);
  set_pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
  OK(cuMemFreeAsync(allocate_on(4 * GIB, stream), stream));
  OK(cuStreamSynchronize(stream));
  OK(cuMemFree(allocate(64 * MIB)));
  OK(consume(stream, graph));
  OK(cuCtxSynchronize());
}

CASE(a_new_context_is_rescued, ALWAYS, .env = {"SIM_CONTEXT_MEMORY=3G"}, .says = "rescued") {
  CUcontext context = NULL;
  start();
  crowd_with_pending_frees(new_stream());
  RESCUED(context_create(&context, 0, 0));
  use(allocate(MIB), MIB, NULL);
  OK(cuCtxSynchronize());
}

CASE(a_primary_context_is_rescued, ALWAYS, .env = {"SIM_CONTEXT_MEMORY=3G"}, .says = "rescued") {
  CUcontext context = NULL;
  OK(cuInit(0));
  OK(context_create(&context, 0, 0));
  crowd_with_pending_frees(new_stream());
  RESCUED(cuDevicePrimaryCtxRetain(&context, 0));
}

CASE(frees_that_the_driver_took_are_drained, ALWAYS, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  OK(cuDeviceSetMemPool(0, new_pool(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  EQUAL(sim_count_objects().pool_blocks, crowd.pairs);
  RESCUED(cuMemAlloc(&block, REQUEST));
  expect_survivors(&crowd);
}

CASE(plain_blocks_freed_on_a_stream_are_drained, ALWAYS, .says = "rescued") {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate(12 * GIB);
  OK(sim_parked(stream, block, 12 * GIB, GATE));
  OK(cuMemFreeAsync(block, stream));
  if (running(PRELOADED)) open_when_awaited(GATE);
  RESCUED(cuMemAlloc(&block, REQUEST));
  use(block, REQUEST, NULL);
  OK(cuCtxSynchronize());
}

CASE(idle_graph_memory_is_trimmed, ALWAYS, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  CUstream stream = new_stream();
  OK(cuGraphLaunch(graph_that_allocates(stream), stream));
  OK(cuStreamSynchronize(stream));
  RESCUED(cuMemAlloc(&block, 12 * GIB));
}

CASE(many_rescues_are_reported_once, ALWAYS, .says = "rescued") {
  start();
  CUstream stream = new_stream();
  for (uint32_t gate = 1; gate <= 3; gate++) {
    CUdeviceptr block = allocate_on(12 * GIB, stream);
    OK(sim_parked(stream, block, GIB, gate));
    OK(cuMemFreeAsync(block, stream));
    if (running(PRELOADED)) open_when_awaited(gate);
    RESCUED(cuMemAlloc(&block, REQUEST));
    OK(cuMemFree(block));
    OK(cuCtxSynchronize());
  }
}

CASE(the_drain_stops_when_there_is_enough, PRELOADED, .says = "rescued") {
  start();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, 9, GATE);
  free_behind(&crowd, 9, crowd.pairs, OTHER_GATE);
  open_when_awaited(GATE);
  use(allocate(REQUEST), REQUEST, new_stream());
  EQUAL(sim_pending(crowd.stream), crowd.pairs - 9);
}

CASE(the_drain_takes_fences_in_any_order, PRELOADED, .says = "rescued") {
  start();
  struct crowd stuck = crowd_card(new_stream());
  struct crowd moving = stuck;
  moving.stream = new_stream();
  free_behind(&stuck, 0, 4, OTHER_GATE);
  free_behind(&moving, 4, moving.pairs, GATE);
  open_when_awaited(GATE);
  use(allocate(REQUEST), REQUEST, moving.stream);
  EQUAL(sim_pending(stuck.stream), 4);
}

CASE(the_drain_has_a_deadline, PRELOADED, .env = {"GPUSHIM_DRAIN_TIMEOUT=300ms"}, .talks = true) {
  CUdeviceptr block = 0;
  start();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, crowd.pairs, GATE);
  uint64_t began = now_ms();
  REFUSED(cuMemAlloc(&block, REQUEST), OUT_OF_MEMORY);
  BETWEEN(now_ms() - began, 290, 10000);
  EQUAL(logged("out of memory"), 1);
  sim_open(GATE);
  OK(cuMemAlloc(&block, REQUEST));
  expect_survivors(&crowd);
}

CASE(a_hopeless_request_does_not_drain, ALWAYS, .says = "out of memory", BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, 2, GATE);
  REFUSED(try_take(&block, REQUEST, new_stream()), OUT_OF_MEMORY);
  EQUAL(sim_pending(crowd.stream), 2);
}

CASE(a_real_failure_is_explained_once, ALWAYS, .says = "out of memory", BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  use(take(12 * GIB, NULL), 12 * GIB, NULL);
  for (int i = 0; i < 20; i++) REFUSED(try_take(&block, REQUEST, NULL), OUT_OF_MEMORY);
  OK(cuCtxSynchronize());
  if (running(BARE)) return;
  EXPECT(logged("live") && logged("pending") && logged("idle"));
  EXPECT(logged("8 GiB") || logged("8.0 GiB") || logged("8.00 GiB") || logged("8589934592"));
  EQUAL(logged("rescued"), 0);
}

static void *request(void *context) {
  OK(cuCtxSetCurrent(context));
  CUdeviceptr block = allocate(4 * GIB);
  CUstream stream = new_stream();
  use(block, 4 * GIB, stream);
  OK(cuStreamSynchronize(stream));
  return NULL;
}

CASE(other_threads_go_on_during_a_drain, PRELOADED, .says = "rescued") {
  pthread_t waiters[3];
  CUcontext context = start();
  CUstream stream = new_stream();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, crowd.pairs, GATE);
  for (size_t i = 0; i < COUNT(waiters); i++)
    EXPECT(pthread_create(&waiters[i], NULL, request, context) == 0);
  await_a_waiter();
  EQUAL(sim_blocked_threads(), 0); /* the drain polls */
  CUdeviceptr small = allocate_on(MIB, stream);
  use(small, MIB, stream);
  OK(cuMemFreeAsync(small, stream));
  use(allocate(MIB), MIB, stream);
  AT_MOST(reported_free(), CARD);
  sim_open(GATE);
  OK(cuStreamSynchronize(stream));
  for (size_t i = 0; i < COUNT(waiters); i++) pthread_join(waiters[i], NULL);
  expect_survivors(&crowd);
}

CASE(other_errors_are_not_retried, ALWAYS) {
  CUdeviceptr block = 0;
  start();
  sim_fail("cuMemAlloc", 1, true, CUDA_ERROR_UNKNOWN);
  REFUSED(cuMemAlloc(&block, 4 * MIB), UNKNOWN);
  EQUAL(sim_failures(), 1);
}

static void *allocate_while_cancelled(void *block) {
  start();
  EXPECT(pthread_cancel(pthread_self()) == 0);
  (void)cuMemAlloc(block, 8 * GIB);
  return NULL;
}

/* A thread that ended inside a wait of ours would leave its locks and its turn behind. */
CASE(a_drain_is_no_cancellation_point, PRELOADED, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  crowd_with_pending_frees(new_stream());
  in_thread(allocate_while_cancelled, &block);
  EXPECT(block != 0);
}

CASE(an_error_about_the_donors_fence_is_not_the_takers, POOLING, .says = "rescued") {
  start();
  CUstream taker = new_stream();
  crowd_with_pending_frees(new_stream());
  sim_fail("cuStreamWaitEvent", 1, true, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  use(allocate_on(REQUEST, taker), REQUEST, taker);
  AT_LEAST(sim_failures(), 1);
  OK(cuCtxSynchronize());
}
