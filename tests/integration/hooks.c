/* Every version and twin of the thin hooks does its one job: it seals fences, or is rescued. */
#include "tests/support/harness/hooked.h"
#include "tests/support/harness/program.h"

#include <semaphore.h>
#include <string.h>

#define ONE_THREAD sim_function(), 1, 1, 1, 1, 1, 1, 0
#define MOST_OF_THE_CARD (CARD / 4 * 3)

static CUgraph graph_of(sim_work work) {
  CUstream stream = new_stream();
  CUgraph graph = NULL;
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(sim_launch(stream, work));
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static CUgraphExec executable_of(sim_work work) {
  CUgraphExec executable = NULL;
  OK(cuGraphInstantiateWithFlags(&executable, graph_of(work), 0));
  return executable;
}

static CUlaunchConfig one_thread_on(CUstream stream) {
  return (CUlaunchConfig){1, 1, 1, 1, 1, 1, .hStream = stream};
}

/* Things to wait for, which all come only at let_go(). */
static struct {
  CUstream stream; /* that waits */
  CUstream other;
  CUevent event;
  CUdeviceptr word;
  sem_t host;
} stall;

static void wait_for_host(void *unused) {
  (void)unused;
  while (sem_wait(&stall.host) != 0) continue;
}

static void wait_in_callback(CUstream stream, CUresult status, void *unused) {
  (void)stream;
  (void)status;
  wait_for_host(unused);
}

static void set_word(uint32_t value) {
  __atomic_store_n((uint32_t *)(uintptr_t)stall.word, value, __ATOMIC_RELEASE);
}

static void prepare_stalls(void) {
  void *word = NULL;
  stall.stream = new_stream();
  stall.other = new_stream();
  OK(cuEventCreate(&stall.event, 0));
  OK(cuMemHostAlloc(&word, sizeof(uint64_t), CU_MEMHOSTALLOC_DEVICEMAP));
  stall.word = (uintptr_t)word;
}

static void free_most_of_the_card(void) {
  sim_close(GATE);
  set_word(0);
  EXPECT(sem_init(&stall.host, 0, 0) == 0);
  OK(sim_parked(stall.other, 0, 0, GATE));
  OK(cuEventRecord(stall.event, stall.other));
  OK(cuMemFreeAsync(allocate_on(MOST_OF_THE_CARD, stall.stream), stall.stream));
}

static void let_go(void) {
  sim_open(GATE);
  set_word(1);
  EXPECT(sem_post(&stall.host) == 0);
  OK(cuStreamSynchronize(stall.stream));
  OK(cuStreamSynchronize(stall.other));
}

/* A fence that came only after the stall would keep the freed memory pending. */
static void expect_sealed(const char *where, const char *call, CUresult code) {
  CUdeviceptr block = 0;
  check_code(where, call, code, CUDA_SUCCESS);
  check_code(where, "the allocation after it", cuMemAlloc(&block, MOST_OF_THE_CARD), CUDA_SUCCESS);
  OK(cuEventRecord(stall.event, stall.stream));
  check_code(where, "the stalled stream", cuEventQuery(stall.event), CUDA_ERROR_NOT_READY);
  let_go();
  OK(cuMemFree(block));
}

#define SEALS(symbol, ...)                                                                         \
  (free_most_of_the_card(), expect_sealed(HERE, #symbol, call_##symbol(__VA_ARGS__)))
#define BOTH(CHECK, symbol, ...) (CHECK(symbol, __VA_ARGS__), CHECK(symbol##_ptsz, __VA_ARGS__))
#define SHORT_DRAIN .env = {"GPUSHIM_DRAIN_TIMEOUT=500ms"}, .talks = true

CASE(each_launch_seals_earlier_frees, POOL, SHORT_DRAIN) {
  sim_work parked = {.gate = GATE};
  void *parameters[] = {&parked};
  start();
  prepare_stalls();
  CUlaunchConfig config = one_thread_on(stall.stream);
  CUDA_LAUNCH_PARAMS launch = {ONE_THREAD, stall.stream, parameters};
  CUgraphExec graph = executable_of(parked);
  BOTH(SEALS, cuLaunchKernel, ONE_THREAD, stall.stream, parameters, NULL);
  BOTH(SEALS, cuLaunchCooperativeKernel, ONE_THREAD, stall.stream, parameters);
  BOTH(SEALS, cuLaunchKernelEx, &config, sim_function(), parameters, NULL);
  BOTH(SEALS, cuGraphLaunch, graph, stall.stream);
  SEALS(cuLaunchCooperativeKernelMultiDevice, &launch, 1, 0);
}

CASE(each_wait_seals_earlier_frees, POOL, SHORT_DRAIN) {
  CUcontext context = start();
  prepare_stalls();
  CUstreamBatchMemOpParams batch = {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                                  .address = stall.word,
                                                  .value = 1}};
  CUexternalSemaphore semaphore = (CUexternalSemaphore)(uintptr_t)stall.word;
  CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS until = {.params.fence.value = 1};
  BOTH(SEALS, cuLaunchHostFunc, stall.stream, wait_for_host, NULL);
  BOTH(SEALS, cuStreamAddCallback, stall.stream, wait_in_callback, NULL, 0);
  BOTH(SEALS, cuStreamWaitEvent, stall.stream, stall.event, 0);
  BOTH(SEALS, cuStreamWaitValue32, stall.stream, stall.word, 1, 0);
  BOTH(SEALS, cuStreamWaitValue32_v2, stall.stream, stall.word, 1, 0);
  BOTH(SEALS, cuStreamWaitValue64, stall.stream, stall.word, 1, 0);
  BOTH(SEALS, cuStreamWaitValue64_v2, stall.stream, stall.word, 1, 0);
  BOTH(SEALS, cuStreamBatchMemOp, stall.stream, 1, &batch, 0);
  BOTH(SEALS, cuStreamBatchMemOp_v2, stall.stream, 1, &batch, 0);
  BOTH(SEALS, cuWaitExternalSemaphoresAsync, &semaphore, &until, 1, stall.stream);
  SEALS(cuCtxWaitEvent, context, stall.event);
}

/* The primary context's streams may come to depend on the green one's. */
CASE(a_green_contexts_wait_seals_earlier_frees, POOL, SHORT_DRAIN) {
  void *green = NULL;
  start();
  OK(green_create(&green, &green, 0, 1));
  prepare_stalls();
  free_most_of_the_card();
  OK(call_cuGreenCtxWaitEvent(green, stall.event));
  EQUAL(sim_calls("cuEventRecord"), 2); /* the program's, and the fence */
  let_go();
}

/* Each start of a capture seals, and until its end nothing waits for the whole context. */
static void expect_captured(const char *where, CUstream stream, CUresult code) {
  CUgraph graph = NULL;
  check_code(where, "the start of the capture", code, CUDA_SUCCESS);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  OK(cuMemFree(allocate(MOST_OF_THE_CARD)));
  OK(cuMemFree(allocate(MIB)));
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  check_code(where, "the end of the capture", call_cuStreamEndCapture_ptsz(stream, &graph),
             CUDA_SUCCESS);
}

#define CAPTURES(symbol, ...)                                                                      \
  (OK(cuMemFreeAsync(allocate_on(MOST_OF_THE_CARD, stream), stream)),                              \
   expect_captured(HERE, stream, call_##symbol(__VA_ARGS__)))

CASE(each_way_to_begin_a_capture_is_seen, POOL,
     .env = {"GPUSHIM_DRAIN_TIMEOUT=500ms", "SIM_DRIVER_VERSION=13030"}, .talks = true) {
  CUgraph graph = NULL;
  start();
  CUstream stream = new_stream();
  OK(cuGraphCreate(&graph, 0));
  BOTH(CAPTURES, cuStreamBeginCapture, stream);
  BOTH(CAPTURES, cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  BOTH(CAPTURES, cuStreamBeginCaptureToGraph, stream, graph, NULL, NULL, 0,
       CU_STREAM_CAPTURE_MODE_GLOBAL);
  BOTH(CAPTURES, cuStreamBeginRecaptureToGraph, stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, NULL,
       NULL);
}

/* A freed block is cached, except during a capture. */
CASE(a_capture_for_graphics_is_seen_to_begin_and_end, POOL,
     .env = {"SIM_DRIVER_VERSION=13020", "GPUSHIM_IDLE=never"}, .each = {"TWIN=no", "TWIN=yes"}) {
  bool twin = setting_is("TWIN", "yes");
  start();
  CUstream stream = twin ? NULL : new_stream();
  OK((twin ? call_cuStreamBeginCaptureToCig_ptsz : call_cuStreamBeginCaptureToCig)(stream, &twin));
  OK(cuMemFree(allocate(MIB)));
  EQUAL(sim_count_objects().blocks, 0);
  OK((twin ? call_cuStreamEndCaptureToCig_ptsz : call_cuStreamEndCaptureToCig)(stream));
  OK(cuMemFree(allocate(MIB)));
  EQUAL(sim_count_objects().blocks, 1);
}

/* The driver will be out of memory for the call's first attempt. */
static void run_short(const char *symbol) {
  char function[64] = "";
  memcpy(function, symbol, strcspn(symbol, "_"));
  sim_fail(function, 1, false, CUDA_ERROR_OUT_OF_MEMORY);
}

static void expect_retried(const char *where, const char *call, CUresult code, CUresult answer) {
  check_code(where, call, code, running(PRELOADED) ? answer : CUDA_ERROR_OUT_OF_MEMORY);
  if (sim_failures() != 1) fail(where, "%s did not reach the driver", call);
}

#define ANSWERS(answer, symbol, ...)                                                               \
  (run_short(#symbol), expect_retried(HERE, #symbol, call_##symbol(__VA_ARGS__), answer))
#define RETRIED(symbol, ...) ANSWERS(CUDA_SUCCESS, symbol, __VA_ARGS__)

CASE(each_call_that_loads_code_is_rescued, ALWAYS, .talks = true) {
  CUmodule module = NULL, other_module = NULL;
  CUlibrary library = NULL, other_library = NULL;
  CUfunction function = sim_function();
  CUkernel kernel = (CUkernel)function;
  size_t bytes = 0;
  int value = 0;
  start();
  OK(cuModuleLoadData(&module, ""));
  OK(cuLibraryLoadData(&library, "", NULL, NULL, 0, NULL, NULL, 0));
  RETRIED(cuModuleLoad, &other_module, "");
  RETRIED(cuModuleLoadData, &other_module, "");
  RETRIED(cuModuleLoadDataEx, &other_module, "", 0, NULL, NULL);
  RETRIED(cuModuleLoadFatBinary, &other_module, "");
  RETRIED(cuModuleGetFunction, &function, module, "kernel");
  ANSWERS(CUDA_ERROR_NOT_FOUND, cuModuleGetGlobal_v2, NULL, &bytes, module, "variable");
  RETRIED(cuLibraryLoadData, &other_library, "", NULL, NULL, 0, NULL, NULL, 0);
  RETRIED(cuLibraryLoadFromFile, &other_library, "", NULL, NULL, 0, NULL, NULL, 0);
  RETRIED(cuLibraryGetModule, &other_module, library);
  RETRIED(cuLibraryGetKernel, &kernel, library, "kernel");
  ANSWERS(CUDA_ERROR_NOT_FOUND, cuLibraryGetGlobal, NULL, &bytes, library, "variable");
  RETRIED(cuKernelGetFunction, &function, kernel);
  RETRIED(cuKernelGetAttribute, &value, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel, 0);
  RETRIED(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0, kernel, 0);
  RETRIED(cuFuncLoad, function);
  RETRIED(cuFuncGetAttribute, &value, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
  RETRIED(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0);
  RETRIED(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, &value, function, 256, 0, 0);
}

CASE(each_launch_and_graph_call_is_rescued, ALWAYS, .talks = true) {
  start();
  CUstream stream = new_stream();
  CUlaunchConfig config = one_thread_on(stream);
  CUgraph graph = graph_of((sim_work){0});
  CUgraphExec executable = executable_of((sim_work){0}), other = NULL;
  CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {0};
  RETRIED(cuGraphInstantiate, &other, graph, NULL, NULL, 0);
  RETRIED(cuGraphInstantiate_v2, &other, graph, NULL, NULL, 0);
  RETRIED(cuGraphInstantiateWithFlags, &other, graph, 0);
  BOTH(RETRIED, cuGraphInstantiateWithParams, &other, graph, &parameters);
  BOTH(RETRIED, cuGraphUpload, executable, stream);
  BOTH(RETRIED, cuGraphLaunch, executable, stream);
  BOTH(RETRIED, cuLaunchKernel, ONE_THREAD, stream, NULL, NULL);
  BOTH(RETRIED, cuLaunchCooperativeKernel, ONE_THREAD, stream, NULL);
  BOTH(RETRIED, cuLaunchKernelEx, &config, sim_function(), NULL, NULL);
  EQUAL(sim_pending(stream), running(PRELOADED) ? 8 : 0);
}

CASE(each_way_to_make_a_stream_or_context_is_rescued, ALWAYS, .talks = true) {
  CUstream stream = NULL;
  CUcontext context = NULL;
  void *green = NULL;
  start();
  OK(cuMemFree(allocate(MIB)));
  RETRIED(cuStreamCreate, &stream, 0);
  RETRIED(cuStreamCreateWithPriority, &stream, 0, 0);
  RETRIED(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 2 * KIB);
  RETRIED(cuGreenCtxCreate, &green, &green, 0, 1);
  RETRIED(cuCtxCreate_v2, &context, 0, 0);
  RETRIED(cuCtxCreate_v3, &context, NULL, 0, 0, 0);
  RETRIED(cuCtxCreate_v4, &context, NULL, 0, 0);
}

CASE(pinning_is_rescued_only_on_a_full_card, ALWAYS, .talks = true) {
  static char buffer[4 * KIB];
  void *pinned = NULL;
  start();
  ANSWERS(CUDA_ERROR_OUT_OF_MEMORY, cuMemHostAlloc, &pinned, MIB, 0);
  allocate(sim_free_bytes(0) - 16 * MIB);
  RETRIED(cuMemHostAlloc, &pinned, MIB, 0);
  RETRIED(cuMemAllocHost_v2, &pinned, MIB);
  RETRIED(cuMemHostRegister_v2, buffer, sizeof buffer, 0);
}

/* An idle block that outlived its context would be handed out again. */
CASE(the_old_ways_to_end_a_context_are_seen, ALWAYS, .env = {"GPUSHIM_IDLE=never"},
     .each = {"END=destroy", "END=detach", "END=release", "END=reset"}) {
  bool primary = setting_is("END", "release") || setting_is("END", "reset");
  OK(cuInit(0));
  for (int round = 0; round < 2; round++) {
    CUcontext context = primary ? start() : NULL;
    if (!primary) OK(context_create(&context, 0, 0));
    CUdeviceptr block = allocate(MIB);
    use(block, MIB, NULL);
    OK(cuMemFree(block));
    if (setting_is("END", "destroy")) OK(call_cuCtxDestroy(context));
    if (setting_is("END", "detach")) OK(call_cuCtxDetach(context));
    if (setting_is("END", "release")) OK(call_cuDevicePrimaryCtxRelease(0));
    if (setting_is("END", "reset")) OK(call_cuDevicePrimaryCtxReset(0));
    EQUAL(taken_from(0), 0);
  }
  EQUAL(sim_calls("cuMemAlloc"), 2);
}

static size_t free_under_the_limit(void) {
  size_t available = 0;
  OK(cuMemGetInfo(&available, &(size_t){0}));
  return available;
}

CASE(arrays_count_by_their_format_and_levels, POOL, .env = {"GPUSHIM_LIMIT=1G"}) {
  static const struct {
    CUarray_format format;
    size_t bytes;
  } formats[] = {{CU_AD_FORMAT_UNSIGNED_INT8, 1}, {CU_AD_FORMAT_HALF, 2}, {CU_AD_FORMAT_FLOAT, 4}};
  start();
  for (size_t i = 0; i < COUNT(formats); i++) {
    CUmipmappedArray array = NULL;
    CUDA_ARRAY3D_DESCRIPTOR shape = {4096, 4096, 0, formats[i].format, 2, 0};
    OK(cuMipmappedArrayCreate(&array, &shape, 2));
    EQUAL(free_under_the_limit(), GIB - (16 + 4) * MIB * 2 * formats[i].bytes);
    OK(cuMipmappedArrayDestroy(array));
    EQUAL(free_under_the_limit(), GIB);
  }
}

/* Its lane would otherwise go on recording fences on it. */
CASE(the_old_way_to_destroy_a_stream_is_seen, PRELOADED, .talks = true) {
  start();
  CUstream stream = new_stream();
  OK(cuMemFreeAsync(allocate_on(MOST_OF_THE_CARD, stream), stream));
  OK(call_cuStreamDestroy(stream));
  allocate(MOST_OF_THE_CARD);
}
