/* Each scenario starts spared, and is exposed to failures from its first step on. */
#include "include/gpushim.h"
#include "tests/stress/faults/sweep.h"

static CUstream stream_a, stream_b;

static void prepare(void) {
  start();
  stream_a = new_stream();
  stream_b = new_stream();
  OK(cuMemGetInfo(NULL, NULL));
}

/* Takes the card, but for `room`, at the cost of few calls. */
static void leave_room(size_t room) { WITHOUT_FAILURES(plain(reported_free() - room, stream_a)); }

/* A free that the driver took may have got no fence. It is then as it is bare: nothing drains it.
 */
static void finish_unfenced_free(void) {
  if (has_failed() && (!in_arena() || running(RESCUE))) STEP(cuStreamSynchronize(stream_a));
}

SCENARIO(start_up, POOL | RESCUE, ("SIM_DEVICES=2"), BOTH_STORES) {
  CUcontext context = NULL;
  STEP(cuDevicePrimaryCtxRetain(&context, 0));
  spare();
  OK(cuCtxSetCurrent(context));
  free_either(either(MIB, NULL), NULL);
  either(MIB, NULL);
}

SCENARIO(block_cache, POOLING, (NULL), ONCE) {
  prepare();
  free_plain(plain(1000, stream_a), stream_a);
  free_plain(plain(4 * MIB, stream_a), stream_a);
  free_ordered(plain(4 * MIB, stream_b), stream_b);
  free_plain(plain(64 * MIB, stream_a), stream_a);
  plain(900, stream_b);
}

SCENARIO(arena, POOL, (NULL), ONCE) {
  prepare();
  free_ordered(ordered(1000, NULL, stream_a), stream_a);
  free_ordered(ordered(5 * MIB, NULL, stream_a), stream_a);
  struct block *grown = ordered(7 * MIB, NULL, stream_a);
  free_ordered(ordered(1000, NULL, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD);
  STEP(cuStreamSynchronize(stream_a));
  spare();
  expect_bytes(grown->address, grown->bytes, grown->owner, stream_a);
  STEP(cuMemFree(grown->address));
  grown->address = 0;
}

/* A block that the driver will neither fill nor take back stays allocated. */
SCENARIO(filling, POOL, ("GPUSHIM_FILL=poison", "DRIVER_FAILS=once"), BOTH_STORES) {
  prepare();
  free_either(either(MIB, stream_a), stream_a);
  either(MIB, stream_a);
}

SCENARIO(idle_release, POOLING, ("GPUSHIM_IDLE=40ms"), ONCE) {
  prepare();
  free_plain(plain(2 * MIB, stream_a), stream_a);
  free_ordered(ordered(4 * MIB, NULL, stream_b), stream_b);
  host_pass(5);
  (void)sim_retire_all();
  host_pass(60);
}

SCENARIO(pools, POOL, (NULL), ONCE) {
  prepare();
  CUmemoryPool pool = NULL;
  CUmemoryPool capped = new_pool(CU_MEM_HANDLE_TYPE_NONE, 64 * MIB);
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  cuuint64_t value = UINT64_MAX;
  STEP(cuMemPoolCreate(&pool, &properties));
  STEP(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value));
  STEP(cuDeviceSetMemPool(0, pool));
  ordered(MIB, NULL, stream_a);
  free_ordered(ordered(4 * MIB, pool, stream_a), stream_a);
  free_ordered(ordered(MIB, capped, stream_a), stream_a);
  STEP(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &value));
  EQUAL(value, MIB);
  STEP(cuStreamSynchronize(stream_a));
  STEP(cuMemPoolTrimTo(pool, 0));
  STEP(cuMemPoolDestroy(pool));
  ordered(MIB, NULL, stream_a);
}

SCENARIO(peer_access, POOL, ("SIM_DEVICES=2"), ONCE) {
  use_device(1);
  CUstream remote = new_stream();
  prepare();
  struct block *early = ordered(MIB, NULL, stream_a);
  spare();
  CUmemoryPool pool = default_pool(0);
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  STEP(cuMemPoolSetAccess(pool, &access, 1));
  struct block *late = ordered(4 * MIB, NULL, stream_a);
  STEP(cuStreamSynchronize(stream_a));
  free_ordered(early, remote);
  free_ordered(late, remote);
}

SCENARIO(stitching, POOL, ("GPUSHIM_IDLE=never"), .each = {"TAKER=own", "TAKER=other"}) {
  prepare();
  leave_room(20 * MIB);
  struct block *temporaries[2];
  WITHOUT_FAILURES(for (size_t i = 0; i < COUNT(temporaries); i++) {
    temporaries[i] = ordered(6 * MIB, NULL, stream_a);
    ordered(4 * MIB, NULL, stream_a);
  });
  for (size_t i = 0; i < COUNT(temporaries); i++) free_ordered(temporaries[i], stream_a);
  CUstream taker = setting_is("TAKER", "own") ? stream_a : stream_b;
  struct block *stitched = ordered(11 * MIB, NULL, taker);
  if (!has_failed()) AT_LEAST(sim_pending(stream_a), 1);
  free_ordered(stitched, taker);
}

SCENARIO(draining, PRELOADED, (NULL), BOTH_STORES) {
  prepare();
  leave_room(32 * MIB);
  struct block *temporary = NULL;
  WITHOUT_FAILURES(temporary = either(32 * MIB, stream_a));
  free_ordered(temporary, stream_a);
  finish_unfenced_free();
  plain(32 * MIB, stream_b);
}

SCENARIO(postponed_frees, ASYNC, (NULL), ONCE) {
  prepare();
  leave_room(24 * MIB);
  free_plain(plain(8 * MIB, stream_a), stream_a);
  free_plain(plain(8 * MIB, stream_b), stream_b);
  ordered(12 * MIB, NULL, stream_a);
}

SCENARIO(a_launch_is_rescued, POOL, (NULL), ONCE) {
  prepare();
  leave_room(8 * MIB);
  free_ordered(ordered(8 * MIB, NULL, stream_a), stream_a);
  STEP(sim_launch(stream_b, (sim_work){.stack_bytes = 1024 + 8 * MIB / SIM_RESIDENT_THREADS}));
  STEP(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 1024));
}

SCENARIO(limit, POOL | RESCUE, ("GPUSHIM_LIMIT=8M"), BOTH_STORES) {
  prepare();
  free_either(either(6 * MIB, stream_a), stream_a);
  plain(8 * MIB, stream_b);
}

SCENARIO(refusal, POOL, ("GPUSHIM_WAIT=10ms"), BOTH_STORES) {
  prepare();
  leave_room(4 * MIB);
  CUdeviceptr address = 0;
  step_begin();
  CUresult code = try_take(&address, 6 * MIB, stream_a);
  EXPECT(code == CUDA_ERROR_OUT_OF_MEMORY || (has_failed() && code != CUDA_SUCCESS));
}

SCENARIO(spilling, POOL, ("GPUSHIM_SPILL=64M"), BOTH_STORES) {
  prepare();
  leave_room(12 * MIB);
  struct block *spilled = either(20 * MIB, stream_a);
  AT_LEAST(sim_host_bytes(), 8 * MIB);
  free_either(spilled, stream_a);
}

static void free_hoard(int device, uint64_t bytes, void *hoard) {
  (void)device;
  (void)bytes;
  struct block *block = hoard;
  if (block->address && cuMemFree(block->address) == CUDA_SUCCESS) block->address = 0;
}

SCENARIO(flushing, POOL, (NULL), ONCE) {
  prepare();
  struct block *hoard = NULL;
  WITHOUT_FAILURES(hoard = plain(200 * MIB, stream_a));
  EXPECT(gpushim_add_reclaim_callback(free_hoard, hoard));
  plain(100 * MIB, stream_a);
  EQUAL(hoard->address, 0);
}

SCENARIO(capturing, POOLING, (NULL), .each = {"CAPTURE=global", "CAPTURE=relaxed"}) {
  prepare();
  bool relaxed = setting_is("CAPTURE", "relaxed");
  free_ordered(ordered(MIB, NULL, stream_a), stream_a);
  STEP(cuStreamBeginCapture(stream_a, relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED
                                              : CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUdeviceptr inside = 0;
  STEP(cuMemAllocAsync(&inside, MIB, stream_a));
  STEP(cuMemFreeAsync(inside, stream_a));
  if (relaxed) {
    free_plain(plain(MIB, stream_b), stream_b);
    free_ordered(ordered(MIB, NULL, stream_b), stream_b);
  }
  CUgraph graph = NULL;
  STEP(cuStreamEndCapture(stream_a, &graph));
  spare();
  OK(cuGraphDestroy(graph));
  /* The library caches again, unless it had no memory to record the capture in. */
  if (host_failures()) return;
  OK(cuMemFree(allocate(MIB)));
  OK(cuCtxSynchronize());
  uint64_t asked = sim_calls("cuMemAlloc");
  OK(cuMemFree(allocate(MIB)));
  EQUAL(sim_calls("cuMemAlloc"), asked);
}

SCENARIO(stream_teardown, POOL, (NULL), ONCE) {
  prepare();
  free_ordered(ordered(4 * MIB, NULL, stream_a), stream_a);
  STEP(cuStreamDestroy(stream_a));
  STEP(cuStreamCreate(&stream_a, CU_STREAM_NON_BLOCKING));
  ordered(4 * MIB, NULL, stream_a);
}

static void *use_own_stream(void *context) {
  spare();
  OK(cuCtxSetCurrent(context));
  free_ordered(ordered(MIB, NULL, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD);
  return NULL;
}

SCENARIO(thread_teardown, POOL, (NULL), ONCE) {
  prepare();
  in_thread(use_own_stream, start());
  ordered(MIB, NULL, stream_a);
}

static CUresult destroy_context(CUcontext context) {
  return context ? cuCtxDestroy(context) : cuDevicePrimaryCtxReset(0);
}

SCENARIO(context_teardown, POOLING, (NULL), .each = {"END=reset", "END=release", "END=destroy"}) {
  CUcontext primary = start();
  CUcontext created = NULL;
  if (setting_is("END", "destroy")) OK(context_create(&created, 0, 0));
  struct block *lost = plain(MIB, NULL);
  free_plain(plain(2 * MIB, NULL), NULL);
  ordered(MIB, NULL, NULL);
  free_ordered(ordered(MIB, NULL, NULL), NULL);
  spare();
  OK(cuCtxSetCurrent(primary));
  STEP(setting_is("END", "release") ? cuDevicePrimaryCtxRelease(0) : destroy_context(created));
  lost->address = 0;
  spare();
  start();
  ordered(MIB, NULL, NULL);
  plain(2 * MIB, NULL);
}

SCENARIO(green_context, POOL, (NULL), BOTH_STORES) {
  void *green = NULL;
  CUcontext context = NULL;
  CUcontext primary = start();
  STEP(green_create(&green, NULL, 0, 1));
  spare();
  OK(green_as_context(&context, green));
  OK(cuCtxSetCurrent(context));
  free_either(either(MIB, NULL), NULL);
  spare();
  OK(cuCtxSetCurrent(primary));
  STEP(green_destroy(green));
  either(MIB, NULL);
}

SCENARIO(pointer_queries, POOL, (NULL), BOTH_STORES) {
  prepare();
  WITHOUT_FAILURES(free_either(either(1024 * KIB, stream_a), stream_a));
  struct block *block = either(1000 * KIB, stream_a);
  CUdeviceptr first = 0;
  size_t bytes = 0;
  STEP(cuMemGetAddressRange(&first, &bytes, block->address + 100));
  EQUAL(first, block->address);
  EQUAL(bytes, block->bytes);
  STEP(cuPointerGetAttribute(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, block->address));
  EQUAL(bytes, block->bytes);
  size_t total = 0;
  STEP(cuMemGetInfo(&bytes, &total));
  AT_MOST(bytes, SMALL_CARD - block->bytes);
  if (in_arena()) return;
  CUipcMemHandle handle;
  STEP(cuIpcGetMemHandle(&handle, block->address));
  size_t before = sim_count_objects().blocks;
  free_plain(block, stream_a);
  EQUAL(sim_count_objects().blocks, before - 1);
}

SCENARIO(mapping_by_hand, POOL, (NULL), ONCE) {
  prepare();
  CUmemAllocationProp properties = device_pages();
  CUmemGenericAllocationHandle pages = 0;
  CUdeviceptr address = 0;
  size_t pitch = 0;
  STEP(cuMemAllocPitch(&address, &pitch, 1000, 1000, 4));
  STEP(cuMemFree(address));
  STEP(cuMemAddressReserve(&address, 2 * MIB, 0, 0, 0));
  STEP(cuMemCreate(&pages, 2 * MIB, &properties, 0));
  STEP(cuMemMap(address, 2 * MIB, 0, pages, 0));
  STEP(cuMemRelease(pages));
  STEP(cuMemUnmap(address, 2 * MIB));
  STEP(cuMemAddressFree(address, 2 * MIB));
}

SCENARIO(trace_and_statistics, POOL,
         ("GPUSHIM_TRACE=trace.json", "GPUSHIM_STATS=stats.json", "GPUSHIM_LOG=debug"), ONCE) {
  start();
  free_plain(plain(MIB, NULL), NULL);
  host_pass(100);
}
