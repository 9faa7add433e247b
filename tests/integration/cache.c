/* The block cache behind cuMemAlloc: reuse, and its bounds. */
#include "tests/support/harness/program.h"

CASE(a_freed_block_is_reused_without_the_driver, POOLING, .env = {"GPUSHIM_IDLE=never"},
     .each = {"SIZE=small", "SIZE=large"}) {
  size_t bytes = setting_is("SIZE", "small") ? 1000 : 4 * MIB;
  start();
  CUdeviceptr first = allocate(bytes);
  OK(cuMemFree(first));
  sim_reset_calls();
  for (int i = 0; i < 100; i++) {
    CUdeviceptr block = allocate(bytes);
    EQUAL(block, first);
    OK(cuMemFree(block));
  }
  EQUAL(sim_calls("cuMemAlloc") + sim_calls("cuMemFree") + sim_calls("cuMemFreeAsync"), 0);
}

CASE(each_block_is_one_driver_allocation, ALWAYS) {
  start();
  for (size_t i = 1; i <= 20; i++) {
    allocate(i * i * 20000);
    EQUAL(sim_count_objects().blocks, i);
  }
  EQUAL(sim_count_objects().mappings, 0);
}

CASE(a_block_is_never_split, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  CUdeviceptr large = allocate(64 * MIB);
  OK(cuMemFree(large));
  for (int i = 0; i < 4; i++) {
    CUdeviceptr small = allocate(4 * MIB);
    EXPECT(small < large || small >= large + 64 * MIB);
  }
}

CASE(retired_blocks_are_reused_oldest_first, POOLING, .env = {"GPUSHIM_IDLE=never"}) {
  static const size_t order[] = {2, 0, 3, 1};
  CUdeviceptr blocks[COUNT(order)];
  start();
  for (size_t i = 0; i < COUNT(order); i++) blocks[i] = allocate(4 * MIB);
  for (size_t i = 0; i < COUNT(order); i++) OK(cuMemFree(blocks[order[i]]));
  for (size_t i = 0; i < COUNT(order); i++) EQUAL(allocate(4 * MIB), blocks[order[i]]);
}

CASE(slack_stays_under_a_hundredth_of_the_card, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  enum { BLOCKS = 120 };
  CUdeviceptr managed = 0;
  start();
  for (int i = 0; i < BLOCKS; i++) {
    OK(cuMemFree(allocate(104 * MIB)));
    allocate(100 * MIB);
  }
  OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL)); /* leaves nothing idle */
  AT_MOST(taken_from(0), BLOCKS * 100 * MIB + CARD / 100);
}

CASE(blocks_that_share_pages_fill_the_card, ALWAYS, .env = {"SIM_MEMORY=1G"}, .talks = true) {
  size_t count = 0;
  start();
  for (CUdeviceptr block = 0; cuMemAlloc(&block, 680 * KIB) == CUDA_SUCCESS;) count++;
  EQUAL(count, 3 * GIB / (2 * MIB));
}

CASE(a_shorter_request_leaves_the_rest_of_the_card, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  OK(cuMemFree(allocate(300 * MIB)));
  allocate(200 * MIB);
  allocate(CARD - 200 * MIB);
}

CASE(the_cache_is_bounded_by_the_peak_of_live_bytes, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  const size_t peak = 200 * MIB;
  start();
  for (int round = 0; round < 5; round++) {
    for (size_t bytes = 20 * MIB; bytes <= peak; bytes += 20 * MIB) {
      OK(cuMemFree(allocate(bytes)));
      AT_MOST(taken_from(0), peak + peak / 4 + CARD / 50);
    }
  }
}

CASE(the_oldest_idle_blocks_go_first, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  CUdeviceptr blocks[16];
  start();
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = allocate(i ? 64 * MIB : 32 * MIB);
  for (size_t i = 0; i < COUNT(blocks); i++) OK(cuMemFree(blocks[i]));
  sim_reset_calls();
  allocate(64 * MIB);
  EQUAL(sim_calls("cuMemAlloc"), 0);
  allocate(32 * MIB);
  EQUAL(sim_calls("cuMemAlloc"), 1);
}

CASE(pitched_blocks_keep_the_drivers_pitch, ALWAYS) {
  start();
  for (int i = 0; i < 2; i++) {
    CUdeviceptr block = 0;
    size_t pitch = 0;
    OK(cuMemAllocPitch(&block, &pitch, 1000, 300, 4));
    EQUAL(pitch, 1024);
    use(block, pitch * 300, NULL);
    OK(cuMemFree(block));
  }
}

CASE(rescue_mode_forwards_every_allocation, BARE | RESCUE | OFF, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  for (int i = 0; i < 10; i++) {
    CUdeviceptr block = take(4 * MIB, stream);
    sim_objects objects = sim_count_objects();
    EQUAL(in_arena() ? objects.pool_blocks : objects.blocks, 1);
    give(block, stream);
    objects = sim_count_objects();
    EQUAL(objects.blocks + objects.pool_blocks + objects.mappings, 0);
  }
}
