/* Blocks that move between streams, threads and contexts. */
#include "tests/support/harness/program.h"

#include <pthread.h>

#define BYTES (8 * MIB)

static void use_slowly(CUdeviceptr block, CUstream stream) {
  OK(sim_parked(stream, block, BYTES, GATE));
  use(block, BYTES, stream);
}

/* Would race with the slow work, if a block came back too early. */
static void use_new_blocks(CUstream stream) {
  for (int i = 0; i < 3; i++) use(take(BYTES, stream), BYTES, stream);
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(each_kind_of_stream_fences_its_frees, ALWAYS, BOTH_STORES) {
  CUstream blocking = NULL;
  start();
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, blocking, new_stream()};
  for (size_t from = 0; from < COUNT(streams); from++) {
    for (size_t to = 0; to < COUNT(streams); to++) {
      sim_close(GATE);
      CUdeviceptr block = take(BYTES, streams[from]);
      use_slowly(block, streams[from]);
      OK(cuMemFreeAsync(block, streams[from]));
      use_new_blocks(streams[to]);
    }
  }
}

CASE(a_reused_handle_is_another_stream, ALWAYS, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = take(BYTES, stream);
  use_slowly(block, stream);
  OK(cuMemFreeAsync(block, stream));
  OK(cuStreamDestroy(stream));
  CUstream next = new_stream();
  EXPECT(next == stream);
  use_new_blocks(next);
}

CASE(frees_on_a_destroyed_stream_are_drained, ALWAYS, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  OK(cuStreamDestroy(crowd_with_pending_frees(new_stream()).stream));
  RESCUED(cuMemAlloc(&block, 8 * GIB));
}

CASE(short_lived_streams_leave_nothing_behind, ALWAYS) {
  start();
  for (int i = 0; i < 1000; i++) {
    CUstream stream = new_stream();
    CUdeviceptr block = allocate_on(BYTES, stream);
    use(block, BYTES, stream);
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamDestroy(stream));
    sim_retire_all();
  }
  AT_MOST(sim_count_objects().events, 200);
  AT_MOST(sim_count_objects().streams, 8);
  AT_MOST(taken_from(0), IDLE_ALLOWANCE);
}

CASE(a_block_is_freed_on_another_stream, ALWAYS, BOTH_STORES) {
  start();
  CUstream home = new_stream();
  CUstream away = new_stream();
  CUdeviceptr block = take(BYTES, home);
  OK(cuStreamSynchronize(home));
  use_slowly(block, away);
  OK(cuMemFreeAsync(block, away));
  use_new_blocks(home);
}

CASE(a_fence_does_not_cover_later_work, ALWAYS, .talks = true,
     .each = {"THEN=launch", "THEN=event wait", "THEN=value wait", "THEN=graph"}) {
  CUevent event = NULL;
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  start();
  CUstream stream = new_stream();
  CUstream stuck = new_stream();
  CUdeviceptr flag = allocate(4);
  OK(cuMemsetD32(flag, 0, 1));
  OK(cuCtxSynchronize());
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(sim_parked(stream, 0, 0, GATE));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(sim_parked(stuck, 0, 0, GATE));
  OK(cuEventRecord(event, stuck));

  OK(cuMemFreeAsync(allocate_on(12 * GIB, stream), stream));
  if (setting_is("THEN", "launch")) OK(sim_parked(stream, 0, 0, GATE));
  if (setting_is("THEN", "event wait")) OK(cuStreamWaitEvent(stream, event, 0));
  if (setting_is("THEN", "value wait"))
    OK(cuStreamWaitValue32(stream, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
  if (setting_is("THEN", "graph")) OK(cuGraphLaunch(executable, stream));
  CUstream other = new_stream();
  CUdeviceptr block = 0;
  RESCUED(cuMemAlloc(&block, 12 * GIB));
  use(block, 12 * GIB, other);
  OK(cuStreamSynchronize(other));
}

struct handover {
  CUcontext context;
  CUstream stream;
  CUdeviceptr block;
};

static void *free_elsewhere(void *argument) {
  const struct handover *handover = argument;
  CUcontext after = NULL;
  OK(cuCtxSetCurrent(handover->context));
  OK(handover->stream ? cuMemFreeAsync(handover->block, handover->stream)
                      : cuMemFree(handover->block));
  OK(cuCtxGetCurrent(&after));
  EXPECT(after == handover->context);
  return NULL;
}

enum { OTHER_CONTEXTS = 4 };

/* None, another device's, a second one on the device, and a green one. */
static void make_other_contexts(CUcontext *contexts) {
  void *green = NULL;
  contexts[0] = NULL;
  contexts[1] = use_device(1);
  OK(context_create(&contexts[2], 0, 0));
  OK(green_create(&green, NULL, 0, 1));
  OK(green_as_context(&contexts[3], green));
  start();
}

CASE(a_free_is_fenced_in_the_streams_context, ALWAYS, .env = {"SIM_DEVICES=2"}, BOTH_STORES) {
  CUcontext contexts[OTHER_CONTEXTS];
  make_other_contexts(contexts);
  CUstream stream = new_stream();
  for (size_t i = 0; i < OTHER_CONTEXTS; i++) {
    sim_close(GATE);
    CUdeviceptr block = take(BYTES, stream);
    use_slowly(block, stream);
    in_thread(free_elsewhere, &(struct handover){contexts[i], stream, block});
    use_new_blocks(new_stream());
  }
}

CASE(a_free_waits_in_the_blocks_context, ALWAYS, .env = {"SIM_DEVICES=2"}) {
  CUcontext contexts[OTHER_CONTEXTS];
  make_other_contexts(contexts);
  CUstream stream = new_stream();
  for (size_t i = 0; i < OTHER_CONTEXTS; i++) {
    CUdeviceptr block = allocate(BYTES);
    OK(sim_timed(stream, block, BYTES, 20));
    use(block, BYTES, stream);
    in_thread(free_elsewhere, &(struct handover){contexts[i], NULL, block});
    if (!running(ASYNC)) EQUAL(sim_pending_all(), 0);
    use_new_blocks(new_stream());
  }
}

static void *allocate_with_no_context(void *stream) {
  CUdeviceptr block = allocate_on(BYTES, stream);
  use(block, BYTES, stream);
  OK(cuMemFreeAsync(block, stream));
  return NULL;
}

CASE(a_stream_needs_no_current_context, ALWAYS) {
  start();
  in_thread(allocate_with_no_context, new_stream());
  OK(cuCtxSynchronize());
}

static void *free_on_own_stream(void *context) {
  OK(cuCtxSetCurrent(context));
  CUdeviceptr block = take(BYTES, CU_STREAM_PER_THREAD);
  use_slowly(block, CU_STREAM_PER_THREAD);
  OK(cuMemFreeAsync(block, CU_STREAM_PER_THREAD));
  return NULL;
}

CASE(each_thread_has_its_own_default_stream, ALWAYS, BOTH_STORES) {
  in_thread(free_on_own_stream, start());
  use_new_blocks(CU_STREAM_PER_THREAD);
}

static void *use_own_stream(void *context) {
  OK(cuCtxSetCurrent(context));
  use_new_blocks(CU_STREAM_PER_THREAD);
  return NULL;
}

CASE(two_running_threads_have_different_default_streams, ALWAYS, BOTH_STORES) {
  CUcontext context = start();
  free_on_own_stream(context);
  in_thread(use_own_stream, context);
}

CASE(two_contexts_have_different_legacy_streams, ALWAYS, .env = {"STORE=arena"}) {
  CUcontext other = NULL;
  start();
  CUdeviceptr block = take(BYTES, NULL);
  use_slowly(block, NULL);
  give(block, NULL);
  OK(context_create(&other, 0, 0));
  use_new_blocks(NULL);
}

static uint64_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state >> 33;
}

static void *churn(void *argument) {
  uint64_t seed = (uintptr_t)argument;
  uint64_t order = seed;
  struct slot {
    CUdeviceptr block;
    CUstream stream;
    bool ordered;
  } slots[16] = {{0}};
  start();
  CUstream streams[] = {new_stream(), new_stream()};
  for (int step = 0; step < 1500; step++) {
    struct slot *slot = &slots[next_random(&seed) % COUNT(slots)];
    if (slot->block) {
      bool plain_free = !slot->ordered && next_random(&seed) % 4 == 0;
      OK(plain_free ? cuMemFree(slot->block) : cuMemFreeAsync(slot->block, slot->stream));
      slot->block = 0;
    } else {
      size_t limit = (size_t)512 << next_random(&seed) % 18;
      size_t bytes = 1 + next_random(&seed) % limit;
      slot->stream = streams[next_random(&seed) % 2];
      slot->ordered = next_random(&seed) % 2;
      slot->block = allocate_at(HERE, slot->ordered, bytes, slot->stream);
      use(slot->block, bytes, slot->stream);
    }
    sim_retire_random(&order);
  }
  for (size_t i = 0; i < COUNT(slots); i++)
    if (slots[i].block) OK(cuMemFreeAsync(slots[i].block, slots[i].stream));
  return NULL;
}

CASE(threads_mix_both_stores, ALWAYS, .env = {"SIM_MEMORY=80G", "GPUSHIM_IDLE=5ms"}) {
  pthread_t threads[4];
  start();
  for (uintptr_t i = 0; i < COUNT(threads); i++)
    EXPECT(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)) == 0);
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  OK(cuCtxSynchronize());
  EVENTUALLY(taken_from(0) == 0);
  EQUAL(reported_free(), 80 * GIB);
}

struct overwrite {
  CUdeviceptr block;
  CUstream stream;
};

static void *overwrite(void *argument) {
  const struct overwrite *target = argument;
  start();
  OK(cuMemsetD8Async(target->block, 2, BYTES, target->stream));
  OK(cuStreamSynchronize(target->stream));
  return NULL;
}

/* A free on the legacy stream comes after the work of every blocking stream, and before their later
 * work. That includes copies and memsets, which no hook sees. */
CASE(a_free_on_the_legacy_stream_orders_blocking_streams, ALWAYS,
     .each = {"READER=created", "READER=prioritised", "READER=per-thread"}) {
  CUstream reader = CU_STREAM_PER_THREAD;
  CUstream writer = NULL;
  start();
  if (setting_is("READER", "prioritised")) {
    OK(cuStreamCreateWithPriority(&reader, CU_STREAM_DEFAULT, 0));
    OK(cuStreamCreateWithPriority(&writer, CU_STREAM_DEFAULT, 0));
  } else if (setting_is("READER", "created")) {
    OK(cuStreamCreate(&reader, CU_STREAM_DEFAULT));
    OK(cuStreamCreate(&writer, CU_STREAM_DEFAULT));
  }
  CUdeviceptr block = allocate_on(BYTES, NULL);
  OK(sim_paint(reader, block, BYTES, 1, 0));
  OK(sim_check(reader, block, BYTES, 1, 0));
  OK(cuMemFreeAsync(block, NULL));
  struct overwrite next = {allocate_on(BYTES, NULL), writer ? writer : CU_STREAM_PER_THREAD};
  in_thread(overwrite, &next);
  EQUAL(sim_pending(reader), 0);
}

CASE(a_stream_whose_frees_get_no_fence_is_drained_at_its_end, POOL) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(4 * MIB, stream);
  OK(sim_kernel(stream, block, 4 * MIB));
  sim_fail("cuEventRecord", 1, true, CUDA_ERROR_UNKNOWN);
  OK(cuMemFreeAsync(block, stream));
  OK(cuStreamDestroy(stream));
  EQUAL(sim_pending_all(), 0);
}
