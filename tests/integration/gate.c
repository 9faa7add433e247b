/* Each row of the table of entry points does what its list says. The spy stands for the driver. */
#include "tests/support/guests/spy.h"
#include "tests/support/harness/program.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define SPIED "PRELOAD=libgpushim.so libspy.so"

static struct {
  CUlaunchConfig config; /* with the stream to use */
  struct arguments arguments;
  bool names_stream;
  CUresult first_answer;
  unsigned arrivals;
  uint64_t records; /* of events, when it first reached the driver */
} call;

/* Every argument differs. The last is zero, so that it can be a device. */
static void *argument(const char *name, size_t size, bool is_stream, bool is_config) {
  const CUlaunchConfig *config = &call.config;
  void *bytes = memset(call.arguments.bytes[place_of(name)], (int)place_of(name), size);
  if (is_stream) memcpy(bytes, &config->hStream, size);
  if (is_config) memcpy(bytes, &config, size);
  call.names_stream |= is_stream || is_config;
  return bytes;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are types and parameter lists
#define IS(type, other) __builtin_types_compatible_p(type, other)
#define AS_ARGUMENT(type, name)                                                                    \
  *(type *)argument(#name, sizeof(type), IS(type, CUstream), IS(type, const CUlaunchConfig *))
#define AS_CALLER(symbol, parameters)                                                              \
  static CUresult call_##symbol(void *address) {                                                   \
    return (__extension__(CUresult(*) parameters)                                                  \
                address)(EACH_PARAMETER(AS_ARGUMENT, parameters));                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)
SPIED_HOOKS(AS_CALLER)

struct row {
  const char *symbol;
  CUresult (*call)(void *address);
  CUstream null_stream;
};
#define AS_ROW(symbol, parameters) {#symbol, call_##symbol, NULL_STREAM_OF(symbol)},
#define FOR_EACH_ROW(...)                                                                          \
  const struct row rows[] = {__VA_ARGS__};                                                         \
  for (const struct row *row = rows; row < rows + COUNT(rows); row++)

static CUresult answer(void) {
  if (call.arrivals++) return CUDA_SUCCESS;
  call.records = sim_calls("cuEventRecord");
  return call.first_answer;
}

static CUresult make_call(const struct row *row, CUstream stream, CUresult first_answer) {
  __typeof__(&spy_on) spy = AS(spy_on, dlsym(RTLD_DEFAULT, "spy_on"));
  void *hook = dlsym(RTLD_DEFAULT, row->symbol);
  EXPECT(spy && is_in("libgpushim", hook));
  memset(&call, 0, sizeof call);
  call.config.hStream = stream;
  call.first_answer = first_answer;
  spy(row->symbol, &call.arguments, answer);
  CUresult result = row->call(hook);
  spy("", NULL, NULL);
  return result;
}

CASE(each_hook_passes_its_arguments_and_result_on, POOL | RESCUE | OFF, .env = {SPIED}) {
  start();
  CUstream stream = new_stream();
  FOR_EACH_ROW(SPIED_HOOKS(AS_ROW)) {
    check_code(HERE, row->symbol, make_call(row, stream, CUDA_ERROR_UNKNOWN), CUDA_ERROR_UNKNOWN);
    check_code(HERE, row->symbol, make_call(row, NULL, CUDA_SUCCESS), CUDA_SUCCESS);
    check_range(HERE, row->symbol, call.arrivals, 1, 1);
    EXPECT(row->null_stream ==
           (strstr(row->symbol, "_pt") ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY));
  }
}

/* Frees on `stream` and makes the call with `given`. False if the free had its fence already. */
static bool seals(const struct row *row, CUstream stream, CUstream given) {
  CUdeviceptr block = allocate_on(MIB, stream);
  uint64_t records = sim_calls("cuEventRecord");
  OK(cuMemFreeAsync(block, stream));
  bool had_no_fence = sim_calls("cuEventRecord") == records;
  check_code(HERE, row->symbol, make_call(row, given, CUDA_SUCCESS), CUDA_SUCCESS);
  if (call.records <= records) fail(HERE, "%s reached the driver before the fence", row->symbol);
  OK(cuStreamSynchronize(stream));
  return had_no_fence;
}

#define ON_ONE_STREAM(ROW) STREAM_HOOKS(ROW) EVENT_HOOKS(ROW)

CASE(each_call_seals_the_stream_that_it_names, POOL, .env = {SPIED}) {
  start();
  CUstream stream = new_stream();
  FOR_EACH_ROW(ON_ONE_STREAM(AS_ROW)) {
    OK(make_call(row, stream, CUDA_SUCCESS));
    if (!call.names_stream) continue;
    EVENTUALLY(seals(row, stream, stream));
  }
}

CASE(each_call_with_no_stream_seals_the_legacy_one, POOL, .env = {SPIED}) {
  start();
  FOR_EACH_ROW(ON_ONE_STREAM(AS_ROW)) {
    if (row->null_stream != CU_STREAM_LEGACY) continue;
    EVENTUALLY(seals(row, CU_STREAM_LEGACY, NULL));
  }
}

CASE(each_twin_with_no_stream_finds_the_per_thread_one_sealed, POOL, .env = {SPIED}) {
  start();
  FOR_EACH_ROW(ON_ONE_STREAM(AS_ROW)) {
    if (row->null_stream == CU_STREAM_PER_THREAD) seals(row, CU_STREAM_PER_THREAD, NULL);
  }
}

CASE(each_call_on_a_whole_context_seals_any_stream, POOL, .env = {SPIED}) {
  start();
  CUstream stream = new_stream();
  FOR_EACH_ROW(QUEUE_ALL_HOOKS(AS_ROW)) { EVENTUALLY(seals(row, stream, NULL)); }
}

CASE(each_call_with_the_ladder_is_retried, POOL | RESCUE | OFF, .env = {SPIED}, .talks = true) {
  start();
  CUstream stream = new_stream();
  allocate(sim_free_bytes(0) - 16 * MIB);
  FOR_EACH_ROW(GRAPH_LAUNCH_HOOKS(AS_ROW) OLD_LAUNCH_HOOKS(AS_ROW) INSTANTIATE_HOOKS(AS_ROW)
                   RESCUE_HOOKS(AS_ROW) DEVICE_RESCUE_HOOKS(AS_ROW) VARIABLE_HOOKS(AS_ROW)
                       PINNING_HOOKS(AS_ROW)) {
    check_code(HERE, row->symbol, make_call(row, stream, CUDA_ERROR_OUT_OF_MEMORY),
               running(OFF) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS);
  }
}

/* A part of its work may be queued already. */
CASE(no_other_call_is_retried, POOL, .env = {SPIED}) {
  start();
  FOR_EACH_ROW(COPY_HOOKS(AS_ROW) FILL_HOOKS(AS_ROW) STORE_HOOKS(AS_ROW) QUEUE_HOOKS(AS_ROW)
                   STALL_HOOKS(AS_ROW) QUEUE_ALL_HOOKS(AS_ROW) TEXTURE_HOOKS(AS_ROW)
                       RESOLVE_HOOKS(AS_ROW) GRAPH_CHANGE_HOOKS(AS_ROW) EVENT_HOOKS(AS_ROW)) {
    check_code(HERE, row->symbol, make_call(row, NULL, CUDA_ERROR_OUT_OF_MEMORY),
               CUDA_ERROR_OUT_OF_MEMORY);
  }
}

static void *free_and_block_in_a_copy(void *context) {
  char pageable[KIB];
  OK(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  CUdeviceptr freed = allocate_on(64 * MIB, stream), copied = allocate_on(MIB, stream);
  OK(sim_parked(stream, 0, 0, GATE));
  OK(cuMemFreeAsync(freed, stream));
  OK(cuMemcpyDtoHAsync(pageable, copied, sizeof pageable, stream));
  return NULL;
}

/* A fence that this thread recorded for the other's free would wait for the copy, and so for ever.
 */
CASE(a_thread_that_is_blocked_in_a_copy_holds_up_no_allocation, ALWAYS) {
  pthread_t thread;
  CUcontext context = start();
  CUstream stream = new_stream();
  EXPECT(pthread_create(&thread, NULL, free_and_block_in_a_copy, context) == 0);
  EVENTUALLY(sim_blocked_threads() > 0);
  for (int round = 0; round < 40; round++) {
    OK(cuMemFreeAsync(allocate_on(128 * MIB, stream), stream));
    OK(sim_kernel(stream, 0, 0));
    OK(cuStreamSynchronize(stream));
  }
  EQUAL(sim_blocked_threads(), 1);
  sim_open(GATE);
  EXPECT(pthread_join(thread, NULL) == 0);
}
