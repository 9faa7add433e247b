/* Several devices and contexts, their ends, and devices or drivers that lack a feature. */
#include "tests/support/harness/program.h"

CASE(each_device_has_its_own_account, ALWAYS, .env = {"SIM_DEVICES=3"}, BOTH_STORES) {
  for (CUdevice device = 0; device < 3; device++) {
    use_device(device);
    EQUAL(reported_free(), CARD);
    CUdeviceptr block = take(256 * MIB, NULL);
    EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), device);
    AT_LEAST(taken_from(device), 256 * MIB);
    use(block, 256 * MIB, NULL);
    give(block, NULL);
    OK(cuCtxSynchronize());
  }
}

CASE(the_stream_or_pool_chooses_the_device, ALWAYS, .env = {"SIM_DEVICES=2"}) {
  CUdeviceptr block = 0;
  use_device(1);
  CUstream stream = new_stream();
  start();
  use(allocate_on(GIB, stream), GIB, stream);
  OK(cuMemAllocFromPoolAsync(&block, GIB, default_pool(1), NULL));
  EQUAL(taken_from(0), 0);
  AT_LEAST(taken_from(1), 2 * GIB);
}

struct errand {
  CUdeviceptr block;
  CUstream stream;
};

static void *free_for_another_thread(void *argument) {
  const struct errand *errand = argument;
  OK(cuMemFreeAsync(errand->block, errand->stream));
  return NULL;
}

/* The second device's record of a destroyed stream goes to a stream of the first, and this thread
 * may still remember it. One more stream in each round tries every distance between their ids. */
CASE(a_free_on_another_devices_stream_does_not_move_the_stream, ALWAYS, .env = {"SIM_DEVICES=2"}) {
  for (int distance = 0; distance < 16; distance++) {
    use_device(1);
    CUstream gone = new_stream();
    struct errand errand = {.block = allocate_on(MIB, gone)};
    OK(cuStreamSynchronize(gone));
    OK(cuStreamDestroy(gone));
    use_device(0);
    for (int i = 0; i <= distance; i++) errand.stream = new_stream();
    in_thread(free_for_another_thread, &errand);
    CUdeviceptr block = allocate_on(MIB, errand.stream);
    EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), 0);
  }
}

CASE(visible_devices_are_renumbered, ALWAYS, .env = {"SIM_DEVICES=4", "CUDA_VISIBLE_DEVICES=3,1"},
     BOTH_STORES) {
  use_device(1);
  use(take(GIB, NULL), GIB, NULL);
  EQUAL(taken_from(0), 0);
  AT_LEAST(taken_from(1), GIB);
}

CASE(no_device_is_visible, ALWAYS, .env = {"CUDA_VISIBLE_DEVICES=-1"}) {
  CUdeviceptr block = 0;
  REFUSED(cuInit(0), NO_DEVICE);
  REFUSED(cuMemAlloc(&block, MIB), NOT_INITIALIZED);
}

CASE(a_rescue_waits_for_its_own_device, ALWAYS, .env = {"SIM_DEVICES=2"}, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  struct crowd stuck = crowd_card(new_stream());
  free_behind(&stuck, 0, stuck.pairs, OTHER_GATE);
  use_device(1);
  crowd_with_pending_frees(new_stream());
  RESCUED(cuMemAlloc(&block, 8 * GIB));
  EQUAL(sim_pending(stuck.stream), stuck.pairs);
}

CASE(a_block_stays_in_its_context, ALWAYS) {
  CUcontext second = NULL;
  start();
  OK(cuMemFree(allocate(4 * MIB)));
  OK(context_create(&second, 0, 0));
  CUdeviceptr block = allocate(4 * MIB);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)second);
  OK(cuDevicePrimaryCtxReset(0));
  use(block, 4 * MIB, NULL);
  OK(cuMemFree(block));
}

CASE(one_context_gets_what_is_idle_in_another, ALWAYS, .talks = true, BOTH_STORES) {
  CUcontext second = NULL;
  CUcontext current = NULL;
  start();
  give(take(256 * MIB, NULL), NULL);
  OK(cuCtxSynchronize());
  OK(context_create(&second, 0, 0));
  use(allocate(CARD), CARD, NULL);
  OK(cuCtxGetCurrent(&current));
  EXPECT(current == second);
}

CUresult old_reset(CUdevice) __asm__("cuDevicePrimaryCtxReset");
CUresult old_release(CUdevice) __asm__("cuDevicePrimaryCtxRelease");
CUresult old_destroy(CUcontext) __asm__("cuCtxDestroy");
CUresult detach(CUcontext) __asm__("cuCtxDetach");

#define EVERY_END                                                                                  \
  .each = {"END=reset",   "END=old reset",   "END=release", "END=old release",                     \
           "END=destroy", "END=old destroy", "END=detach"}

static CUcontext begin_context(void) {
  CUcontext context = NULL;
  if (!setting_is("END", "destroy") && !setting_is("END", "old destroy") &&
      !setting_is("END", "detach"))
    return start();
  OK(cuInit(0));
  OK(context_create(&context, 0, 0));
  return context;
}

static CUresult end_context(CUcontext context) {
  if (setting_is("END", "reset")) return cuDevicePrimaryCtxReset(0);
  if (setting_is("END", "old reset")) return old_reset(0);
  if (setting_is("END", "release")) return cuDevicePrimaryCtxRelease(0);
  if (setting_is("END", "old release")) return old_release(0);
  if (setting_is("END", "destroy")) return cuCtxDestroy(context);
  return setting_is("END", "detach") ? detach(context) : old_destroy(context);
}

CASE(plain_blocks_end_with_their_context, ALWAYS, .env = {"GPUSHIM_IDLE=20ms"}, EVERY_END) {
  CUdeviceptr live = 0;
  for (int round = 0; round < 3; round++) {
    CUcontext context = begin_context();
    if (live) REFUSED(cuMemFree(live), INVALID_VALUE);
    EQUAL(reported_free(), CARD);
    CUstream stream = new_stream();
    live = allocate(4 * MIB);
    CUdeviceptr pending = allocate(4 * MIB);
    OK(cuMemFree(allocate(4 * MIB)));
    use(live, 4 * MIB, stream);
    use(pending, 4 * MIB, stream);
    OK(cuMemFreeAsync(pending, stream));
    OK(end_context(context));
    EQUAL(taken_from(0), 0);
    EQUAL(sim_count_objects().contexts, 0);
  }
  sleep_ms(60); /* the idle timer must not touch what is gone */
}

CASE(stream_ordered_blocks_outlive_their_context, ALWAYS, .talks = true, EVERY_END) {
  CUcontext context = begin_context();
  CUstream stream = new_stream();
  CUdeviceptr live = allocate_on(64 * MIB, stream);
  CUdeviceptr pending = allocate_on(GIB, stream);
  OK(sim_paint(stream, live, 64 * MIB, 6, 0));
  use(pending, GIB, stream);
  OK(cuMemFreeAsync(pending, stream));
  OK(end_context(context));
  begin_context();
  use(allocate_on(GIB, NULL), GIB, NULL);
  expect_bytes(live, 64 * MIB, 6, NULL);
  OK(cuMemFreeAsync(live, NULL));
  OK(cuCtxSynchronize());
  use(allocate(CARD - GIB - 256 * MIB), MIB, NULL);
}

CASE(a_release_that_is_not_the_last_keeps_the_blocks, ALWAYS, BOTH_STORES) {
  start();
  start();
  CUdeviceptr block = take(4 * MIB, NULL);
  give(take(4 * MIB, NULL), NULL);
  OK(sim_parked(new_stream(), 0, 0, GATE));
  OK(cuDevicePrimaryCtxRelease(0));
  sim_open(GATE);
  use(block, 4 * MIB, NULL);
  give(block, NULL);
  OK(cuCtxSynchronize());
  EQUAL(reported_free(), CARD);
}

CASE(a_reset_clears_a_fault, ALWAYS, BOTH_STORES) {
  start();
  give(take(MIB, NULL), NULL);
  OK(sim_fault(NULL));
  REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS);
  OK(cuDevicePrimaryCtxReset(0));
  start();
  use(take(MIB, NULL), MIB, NULL);
  OK(cuCtxSynchronize());
}

CASE(blocks_outlive_a_green_context, ALWAYS, .talks = true, BOTH_STORES) {
  void *green = NULL;
  CUcontext context = NULL;
  CUcontext primary = start();
  OK(green_create(&green, NULL, 0, 1));
  OK(green_as_context(&context, green));
  OK(cuCtxSetCurrent(context));
  CUdeviceptr live = take(4 * MIB, NULL);
  CUdeviceptr freed = take(4 * MIB, NULL);
  use(freed, 4 * MIB, NULL);
  give(freed, NULL);
  OK(cuCtxSetCurrent(primary));
  OK(green_destroy(green));
  use(live, 4 * MIB, NULL);
  give(live, NULL);
  OK(cuCtxSynchronize());
  use(allocate(CARD), CARD, NULL);
}

CASE(a_green_stream_can_free_while_a_blocking_one_captures, ALWAYS) {
  void *green = NULL;
  CUcontext context = NULL;
  CUstream blocking = NULL;
  CUgraph graph = NULL;
  start();
  CUdeviceptr block = allocate_on(MIB, NULL);
  OK(cuCtxSynchronize());
  OK(green_create(&green, NULL, 0, 1));
  OK(green_as_context(&context, green));
  OK(cuCtxSetCurrent(context));
  CUstream other = new_stream();
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  OK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(cuMemFreeAsync(block, other));
  OK(cuStreamEndCapture(blocking, &graph));
}

/* The driver aborts if one of the primary context's streams or events is used after that. */
CASE(a_green_context_may_take_the_primary_one_along, ALWAYS, .env = {"GPUSHIM_IDLE=20ms"},
     BOTH_STORES) {
  void *green = NULL;
  CUcontext context = NULL;
  OK(cuInit(0));
  OK(green_create(&green, NULL, 0, 1));
  OK(green_as_context(&context, green));
  if (!in_arena()) {
    start();
    OK(cuDevicePrimaryCtxRelease(0));
  } else {
    OK(cuCtxSetCurrent(context));
  }
  CUdeviceptr block = take(4 * MIB, NULL);
  use(block, 4 * MIB, NULL);
  give(block, NULL);
  OK(cuCtxSetCurrent(NULL));
  OK(green_destroy(green));
  EQUAL(sim_count_objects().contexts, 0);
  sleep_ms(100);
  EVENTUALLY(taken_from(0) == 0);
  start();
  use(take(4 * MIB, NULL), 4 * MIB, NULL);
  OK(cuCtxSynchronize());
}

CASE(a_device_without_vmm_is_forwarded, ALWAYS, .env = {"SIM_DEVICES=2", "SIM_NO_VMM=0"},
     .says = "rescued") {
  CUdeviceptr block = 0;
  use_device(1);
  allocate_on(MIB, NULL);
  size_t elsewhere = sim_count_objects().pool_blocks;
  EQUAL(elsewhere, running(POOLING) ? 0 : 1);
  start();
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  EQUAL(sim_count_objects().pool_blocks, elsewhere + crowd.pairs);
  RESCUED(cuMemAlloc(&block, 8 * GIB));
}

CASE(a_device_without_pools_refuses_as_it_does_bare, ALWAYS, .talks = true,
     .env = {"SIM_NO_POOLS=0"}) {
  CUdeviceptr other = 0;
  start();
  CUdeviceptr block = allocate(4 * MIB);
  REFUSED(cuMemAllocAsync(&other, MIB, NULL), NOT_SUPPORTED);
  REFUSED(cuMemFreeAsync(block, NULL), NOT_SUPPORTED);
  OK(cuMemFree(block));
  use(allocate(CARD), CARD, NULL);
}

CASE(a_device_without_pools_does_not_hoard, ALWAYS,
     .env = {"SIM_NO_POOLS=0", "GPUSHIM_IDLE=20ms"}) {
  start();
  OK(cuMemFree(allocate(4 * MIB)));
  EVENTUALLY(taken_from(0) == 0);
}

CASE(the_oldest_driver_is_pooled_and_rescued, BARE | POOL | RESCUE,
     .env = {"SIM_DRIVER_VERSION=12000"}, .says = "rescued") {
  CUdeviceptr block = 0;
  start();
  OK(cuMemFree(allocate(4 * MIB)));
  EQUAL(sim_count_objects().blocks, running(POOL));
  struct crowd crowd = crowd_with_pending_frees(new_stream());
  RESCUED(cuMemAlloc(&block, 8 * GIB));
  expect_survivors(&crowd);
  OK(cuMemFree(block));
}
