/* What the racing threads do. Every act is legal bare, beside any other. */
#include "include/gpushim.h"
#include "tests/stress/threads/race.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { PLACES = 8, BATCH = 6 };

static _Atomic CUdeviceptr passed[PLACES], seen[PLACES];

/* A few sizes come back often, so that the shelves and the cache have hits. */
static size_t some_size(struct actor *actor) {
  static const size_t usual[] = {512, 20 * KIB, 300 * KIB, MIB, 5 * MIB};
  return below(actor, 4) ? usual[below(actor, COUNT(usual))] : 1 + below(actor, 20 * MIB);
}

/* The driver aborts if this work overlaps that of another owner. */
static void work_on(struct actor *actor, CUdeviceptr block, size_t bytes, CUstream stream) {
  uint64_t owner = ++actor->owner;
  OK(sim_paint(stream, block, bytes, (uint8_t)owner, owner));
  OK(sim_check(stream, block, bytes, (uint8_t)owner, owner));
}

static CUdeviceptr used_block(struct actor *actor, bool ordered, size_t bytes, CUstream stream) {
  CUdeviceptr block = allocate_at(HERE, ordered, bytes, stream);
  atomic_store_explicit(&seen[below(actor, PLACES)], block, memory_order_relaxed);
  work_on(actor, block, bytes, stream);
  return block;
}

static void churn(struct actor *actor, bool ordered, CUstream stream) {
  CUdeviceptr blocks[BATCH];
  size_t count = 1 + below(actor, BATCH);
  for (size_t i = 0; i < count; i++)
    blocks[i] = used_block(actor, ordered, some_size(actor), stream);
  for (size_t i = 0; i < count; i++)
    OK(ordered ? cuMemFreeAsync(blocks[i], stream) : cuMemFree(blocks[i]));
}

void churn_plain(struct actor *actor) { churn(actor, false, actor->stream); }

void churn_ordered(struct actor *actor) {
  churn(actor, true, actor->stream);
  if (!below(actor, 16)) OK(cuStreamSynchronize(actor->stream));
}

void churn_forwarded(struct actor *actor) {
  CUdeviceptr block = 0;
  size_t pitch = 0;
  OK(cuMemAllocPitch(&block, &pitch, 1 + below(actor, 4096), 64, 4));
  work_on(actor, block, pitch, actor->stream);
  OK(below(actor, 2) ? cuMemFree(block) : cuMemFreeAsync(block, actor->stream));
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties = device_pages();
  OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
  OK(cuMemRelease(handle));
}

void pass_blocks(struct actor *actor) {
  CUdeviceptr block = used_block(actor, below(actor, 4), some_size(actor), actor->stream);
  OK(cuStreamSynchronize(actor->stream));
  block = atomic_exchange(&passed[below(actor, PLACES)], block);
  if (block) OK(below(actor, 2) ? cuMemFree(block) : cuMemFreeAsync(block, actor->stream));
}

void free_passed_blocks(void) {
  for (size_t i = 0; i < PLACES; i++)
    if (passed[i]) OK(cuMemFree(atomic_exchange(&passed[i], 0)));
}

void query_own(struct actor *actor) {
  bool ordered = below(actor, 2);
  size_t bytes = some_size(actor);
  CUdeviceptr block = used_block(actor, ordered, bytes, actor->stream);
  CUdeviceptr inside = block + below(actor, bytes);
  EQUAL(pointer_attribute(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), block);
  EQUAL(pointer_attribute(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE), bytes);
  AT_LEAST(pointer_attribute(inside, CU_POINTER_ATTRIBUTE_BUFFER_ID), 1);
  if (!below(actor, 4))
    OK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
  OK(ordered ? cuMemFreeAsync(block, actor->stream) : cuMemFree(block));
}

void query_others(struct actor *actor) {
  CUdeviceptr address = atomic_load_explicit(&seen[below(actor, PLACES)], memory_order_relaxed);
  CUdeviceptr first = 0;
  size_t bytes = 0;
  if (cuMemGetAddressRange(&first, &bytes, address) == CUDA_SUCCESS)
    BETWEEN(address, first, first + bytes - 1);
}

void take_a_quarter(struct actor *actor) {
  bool ordered = below(actor, 2);
  size_t bytes = sim_total_bytes(0) / 4 - below(actor, 64 * MIB);
  CUdeviceptr block = used_block(actor, ordered, bytes, actor->stream);
  OK(ordered ? cuMemFreeAsync(block, actor->stream) : cuMemFree(block));
}

void ask_for_too_much(struct actor *actor) {
  CUdeviceptr block = 0;
  CUdeviceptr kept = allocate(8 * MIB);
  size_t bytes = sim_total_bytes(0) - 2 * MIB;
  REFUSED(below(actor, 2) ? cuMemAlloc(&block, bytes)
                          : cuMemAllocAsync(&block, bytes, actor->stream),
          OUT_OF_MEMORY);
  OK(cuMemFree(kept));
}

void read_figures(struct actor *actor) {
  CUmemoryPool pool = default_pool(0);
  AT_MOST(reported_free(), sim_total_bytes(0));
  AT_MOST(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), sim_total_bytes(0));
  (void)pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, below(actor, 2) * 64 * MIB);
}

void trim(struct actor *actor) {
  if (below(actor, 2))
    OK(cuMemPoolTrimTo(default_pool(0), below(actor, 2) * 8 * MIB));
  else
    (void)gpushim_trim(-1);
  sleep_ms(2);
}

void cycle_stream(struct actor *actor) {
  CUstream stream = new_stream();
  churn(actor, true, stream);
  OK(cuStreamDestroy(stream));
}

static void *use_own_stream(void *actor) {
  start();
  churn(actor, true, CU_STREAM_PER_THREAD);
  return NULL;
}

void cycle_thread(struct actor *actor) { in_thread(use_own_stream, actor); }

void cycle_pool(struct actor *actor) {
  CUmemoryPool pool = new_pool(CU_MEM_HANDLE_TYPE_NONE, below(actor, 2) * 64 * MIB);
  CUdeviceptr block = 0;
  size_t bytes = some_size(actor);
  OK(cuMemAllocFromPoolAsync(&block, bytes, pool, actor->stream));
  work_on(actor, block, bytes, actor->stream);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), bytes);
  OK(cuMemFreeAsync(block, actor->stream));
  OK(cuMemPoolDestroy(pool));
}

/* Leaves live blocks, idle ones and pending ones for the teardown to deal with. */
static void litter(struct actor *actor) {
  CUstream stream = new_stream();
  CUdeviceptr forwarded = 0;
  OK(cuMemAllocPitch(&forwarded, &(size_t){0}, 1 + below(actor, 4096), 64, 4));
  churn(actor, false, stream);
  (void)used_block(actor, false, some_size(actor), stream);
  churn(actor, true, stream);
}

static void cycle_context_on(struct actor *actor, CUdevice device) {
  CUcontext context = NULL;
  OK(context_create(&context, 0, device));
  litter(actor);
  OK(cuCtxDestroy(context));
}

void cycle_context(struct actor *actor) { cycle_context_on(actor, 0); }
void cycle_context_on_other_device(struct actor *actor) { cycle_context_on(actor, 1); }

void share_device(struct actor *actor) {
  use_device(1);
  CUstream stream = new_stream();
  churn(actor, below(actor, 2), stream);
  OK(cuStreamDestroy(stream));
  start();
  OK(cuDevicePrimaryCtxRelease(1));
  usleep((useconds_t)below(actor, 500));
}

void share_device_as_green(struct actor *actor) {
  void *green = NULL;
  CUcontext context = NULL;
  OK(green_create(&green, NULL, 1, 1));
  if (!below(actor, 4)) {
    OK(green_as_context(&context, green));
    OK(cuCtxSetCurrent(context));
    churn(actor, below(actor, 2), NULL);
    OK(cuCtxSynchronize());
    start();
  }
  OK(green_destroy(green));
  usleep((useconds_t)below(actor, 500));
}

static void free_cached(int device, uint64_t bytes, void *cached) {
  (void)device;
  (void)bytes;
  CUdeviceptr block = atomic_exchange((_Atomic CUdeviceptr *)cached, 0);
  if (block) OK(cuMemFree(block));
}

void cycle_callback(struct actor *actor) {
  _Atomic CUdeviceptr cached = allocate(some_size(actor));
  uint64_t handle = gpushim_add_reclaim_callback(free_cached, (void *)&cached);
  sleep_ms(2);
  EXPECT(gpushim_remove_reclaim_callback(handle));
  free_cached(0, 0, (void *)&cached);
}

void reset_device(struct actor *actor) {
  use_device(1);
  litter(actor);
  start();
  if (below(actor, 2)) OK(cuDevicePrimaryCtxReset(1));
  OK(cuDevicePrimaryCtxRelease(1));
}

/* Neither mode restricts other threads, so the capture is valid unless the library breaks it. */
void capture(struct actor *actor) {
  CUgraph graph = NULL;
  churn(actor, true, actor->stream);
  OK(cuStreamBeginCapture(actor->stream, below(actor, 2) ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                                                         : CU_STREAM_CAPTURE_MODE_RELAXED));
  CUdeviceptr block = allocate_on(MIB, actor->stream);
  OK(sim_kernel(actor->stream, block, MIB));
  usleep(300);
  OK(cuMemFreeAsync(block, actor->stream));
  OK(cuStreamEndCapture(actor->stream, &graph));
  OK(cuGraphDestroy(graph));
  sleep_ms(1);
}

/* The child would hang on any lock that it needs and another thread held. */
void fork_child(struct actor *actor) {
  CUdeviceptr block = allocate_on(MIB, actor->stream);
  pid_t child = fork();
  if (!child) {
    REFUSED(cuMemFreeAsync(block, actor->stream), NOT_INITIALIZED);
    REFUSED(cuMemAlloc(&block, MIB), NOT_INITIALIZED);
    EQUAL(gpushim_trim(-1), 0);
    exit(EXIT_SUCCESS);
  }
  EQUAL(wait_for(child), 0);
  OK(cuMemFreeAsync(block, actor->stream));
  sleep_ms(20);
}
