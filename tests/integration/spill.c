/* GPUSHIM_SPILL: only the excess goes to host pages, loudly, and only as the last step. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/program.h"

#define SPILLING "GPUSHIM_SPILL=4G"
#define WARNS .says = "may follow"
/* What spilling leaves free on the card, and one page. */
#define SLACK (528 * MIB)

static void give_and_wait(CUdeviceptr block) {
  give(block, NULL);
  OK(cuCtxSynchronize());
}

CASE(nothing_spills_by_default, POOL, .says = "spill off", BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  take(CARD - GIB, NULL);
  REFUSED(try_take(&block, 2 * GIB, NULL), OUT_OF_MEMORY);
  EQUAL(sim_host_bytes(), 0);
}

CASE(four_blocks_work_where_one_fits, POOLING, .env = {"GPUSHIM_LIMIT=256M", "GPUSHIM_SPILL=1G"},
     WARNS) {
  const size_t bytes = 256 * MIB;
  CUdeviceptr blocks[4];
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = i % 2 ? allocate_on(bytes, stream) : allocate(bytes);
    OK(sim_paint(stream, blocks[i], bytes, (uint8_t)i, i + 1));
  }
  for (size_t i = 0; i < COUNT(blocks); i++) {
    expect_bytes(blocks[i], bytes, (uint8_t)i, stream);
    EQUAL(pointer_attribute(blocks[i], CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
  }
  EQUAL(taken_from(0), bytes);
  EQUAL(sim_host_bytes(), 3 * bytes);
  EQUAL(sim_calls("cuMemAllocManaged"), 0);
  EQUAL(logged("spilled 256.0 MiB"), 1);
  EQUAL(logged("spilled "), 1);
  REFUSED(cuMemAlloc(blocks, 2 * bytes), OUT_OF_MEMORY);
  EQUAL(sim_host_bytes(), 3 * bytes);
}

CASE(a_block_may_be_larger_than_the_card, POOLING, .env = {SPILLING}, WARNS, BOTH_STORES) {
  const size_t bytes = CARD + GIB;
  start();
  for (int round = 0; round < 3; round++) {
    CUdeviceptr block = take(bytes, NULL);
    use(block, bytes, NULL);
    BETWEEN(sim_host_bytes(), GIB, GIB + SLACK);
    EQUAL(counters().spilled, sim_host_bytes());
    CUdeviceptr last = block + bytes - 1;
    EQUAL(pointer_attribute(last, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
    EQUAL(pointer_attribute(last, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), block);
    give_and_wait(block);
    EQUAL(sim_host_bytes(), 0);
  }
}

CASE(a_spilling_job_can_still_launch_and_load, POOL, .env = {SPILLING}, WARNS, BOTH_STORES) {
  CUmodule module = NULL;
  start();
  for (size_t bytes = 0; bytes < CARD + GIB; bytes += 64 * MIB) take(64 * MIB, NULL);
  OK(cuModuleLoadData(&module, SIM_IMAGE "64M"));
  OK(sim_launch(NULL, (sim_work){.stack_bytes = 1024 + 128}));
}

CASE(a_limit_leaves_room_for_calls_that_cannot_spill, POOL, .env = {SPILLING, "GPUSHIM_LIMIT=2G"},
     .talks = true, BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  take(GIB, NULL);
  take(2 * GIB, NULL);
  for (int i = 0; i < 32; i++) take(16 * MIB, NULL);
  OK(cuMemAllocPitch(&block, &(size_t){0}, MIB, 64, 4));
}

CASE(device_pages_are_preferred_again, POOLING, .env = {SPILLING}, WARNS, BOTH_STORES) {
  start();
  CUdeviceptr most = take(CARD - GIB, NULL);
  CUdeviceptr spilled = take(2 * GIB, NULL);
  use(spilled, 2 * GIB, NULL);
  give(spilled, NULL);
  give(most, NULL);
  use(take(2 * GIB, NULL), 2 * GIB, NULL);
  OK(cuCtxSynchronize());
  EQUAL(sim_host_bytes(), 0);
}

CASE(pending_memory_comes_before_the_host, POOL, .env = {SPILLING}, WARNS, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  allocate(CARD - 6 * GIB);
  CUdeviceptr pending = allocate_on(5 * GIB, stream);
  OK(sim_timed(stream, pending, 5 * GIB, 100));
  OK(cuMemFreeAsync(pending, stream));
  use(take(7 * GIB, NULL), 7 * GIB, NULL);
  BETWEEN(sim_host_bytes(), GIB, GIB + SLACK);
}

CASE(a_job_that_fills_the_card_exactly_survives_a_full_host, POOL,
     .env = {SPILLING, "SIM_HOST_MEMORY=2M"}, .talks = true, BOTH_STORES) {
  start();
  use(take(CARD, NULL), CARD, NULL);
  EQUAL(counters().failures, 0);
}

CASE(a_full_host_fails_cleanly, POOL, .env = {SPILLING, "SIM_HOST_MEMORY=512M"},
     .says = "out of memory", BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  REFUSED(try_take(&block, CARD + GIB, NULL), OUT_OF_MEMORY);
  EQUAL(sim_host_bytes(), 0);
  take(CARD - GIB, NULL);
}

CASE(no_more_spills_than_the_real_host_has, POOL, .env = {"GPUSHIM_SPILL=4T", "SIM_HOST_MEMORY=8T"},
     .says = "out of memory", BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  REFUSED(try_take(&block, 4095 * GIB, NULL), OUT_OF_MEMORY);
  EQUAL(counters().peak_spilled, 0);
}

CASE(small_blocks_share_host_pages, POOL, .env = {"GPUSHIM_LIMIT=64M", "GPUSHIM_SPILL=16M"}, WARNS,
     BOTH_STORES) {
  start();
  take(64 * MIB, NULL);
  for (int i = 0; i < 1000; i++) use(take(4 * KIB, NULL), 4 * KIB, NULL);
  OK(cuCtxSynchronize());
  AT_MOST(sim_host_bytes(), 6 * MIB);
}

CASE(freeing_a_spilled_block_waits_as_any_other, POOL, .env = {SPILLING}, WARNS) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate(CARD + GIB);
  OK(sim_timed(stream, block, CARD + GIB, 50));
  OK(cuMemFree(block));
  EQUAL(sim_pending_all(), 0);
  EQUAL(sim_host_bytes(), 0);
  REFUSED(cuMemFree(block), INVALID_VALUE);
}

CASE(a_spilled_block_has_an_ipc_handle_too, POOL, .env = {SPILLING}, WARNS) {
  CUipcMemHandle handle;
  start();
  OK(cuIpcGetMemHandle(&handle, allocate(CARD - GIB)));
  OK(cuIpcGetMemHandle(&handle, allocate(2 * GIB)));
}

CASE(a_spilled_block_goes_with_its_context, POOL, .env = {SPILLING}, WARNS) {
  start();
  allocate(CARD + GIB);
  OK(cuDevicePrimaryCtxReset(0));
  EQUAL(sim_host_bytes(), 0);
  EQUAL(taken_from(0), 0);
}

CASE(a_spill_that_cannot_work_is_announced, POOL, .env = {SPILLING},
     .each = {"GPUSHIM_MODE=rescue", "SIM_NO_VMM=0", "SIM_DRIVER_VERSION=12010"},
     .says = "GPUSHIM_SPILL is ignored") {
  CUdeviceptr block = 0;
  start();
  REFUSED(cuMemAlloc(&block, CARD + GIB), OUT_OF_MEMORY);
  const char *mode = getenv("GPUSHIM_MODE");
  bool is_the_mode = mode && !strcmp(mode, "rescue");
  EQUAL(logged(is_the_mode ? "cure:    gpushim run --fit" : "no option would help"), 1);
}
