/* Neighbours, and allocations that no hook sees, find about the room that they find bare. */
#include "tests/support/harness/program.h"

static void burst(size_t count, size_t bytes) {
  CUdeviceptr blocks[64];
  EXPECT(count <= COUNT(blocks));
  for (size_t i = 0; i < count; i++) blocks[i] = take(bytes, NULL);
  for (size_t i = 0; i < count; i++) give(blocks[i], NULL);
  if (in_arena()) OK(cuStreamSynchronize(NULL));
}

static uint64_t driver_allocations(void) {
  return sim_calls("cuMemAlloc") + sim_calls("cuMemCreate");
}

CASE(take_most_of_the_card, HELPER) {
  start();
  allocate(CARD - IDLE_ALLOWANCE);
}

CASE(a_neighbour_gets_the_card_after_empty_cache, ALWAYS,
     .env = {"SIM_SHARED=cards", "GPUSHIM_IDLE=1m"}, BOTH_STORES) {
  start();
  burst(60, 256 * MIB);
  AT_MOST(taken_from(0), IDLE_ALLOWANCE);
  EQUAL(run_bare_helper("take_most_of_the_card"), 0);
  EQUAL(run_helper("take_most_of_the_card"), 0);
}

CASE(both_stores_share_one_allowance, ALWAYS, .env = {"GPUSHIM_IDLE=1m"}) {
  start();
  CUdeviceptr plain = allocate(640 * MIB);
  CUdeviceptr ordered = allocate_on(640 * MIB, NULL);
  OK(cuMemFree(plain));
  OK(cuMemFreeAsync(ordered, NULL));
  OK(cuCtxSynchronize());
  AT_MOST(taken_from(0), IDLE_ALLOWANCE);
}

CASE(every_synchronise_gives_memory_back, ALWAYS, .env = {"GPUSHIM_IDLE=1m"},
     .each = {"WAIT=stream", "WAIT=event", "WAIT=context"}) {
  CUevent event = NULL;
  start();
  CUstream stream = new_stream();
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CUdeviceptr blocks[] = {allocate_on(4 * GIB, stream), allocate(4 * GIB)};
  for (size_t i = 0; i < COUNT(blocks); i++) {
    use(blocks[i], 4 * GIB, stream);
    OK(cuMemFreeAsync(blocks[i], stream));
  }
  OK(cuEventRecord(event, stream));
  if (setting_is("WAIT", "stream")) OK(cuStreamSynchronize(stream));
  if (setting_is("WAIT", "event")) OK(cuEventSynchronize(event));
  if (setting_is("WAIT", "context")) OK(cuCtxSynchronize());
  AT_MOST(taken_from(0), IDLE_ALLOWANCE);
}

CASE(a_loop_earns_a_larger_cache, POOL, .env = {"GPUSHIM_IDLE=1m"}, BOTH_STORES) {
  start();
  for (int i = 0; i < 8; i++) burst(8, 512 * MIB);
  sim_reset_calls();
  burst(8, 512 * MIB);
  EQUAL(driver_allocations(), 0);
}

CASE(an_earned_allowance_lapses, POOL, .env = {"GPUSHIM_IDLE=100ms"}, BOTH_STORES) {
  start();
  for (int i = 0; i < 8; i++) burst(8, 512 * MIB);
  EVENTUALLY(taken_from(0) == 0);
  sleep_ms(2000); /* it takes two ticks, which show nowhere */
  burst(8, 512 * MIB);
  AT_MOST(taken_from(0), IDLE_ALLOWANCE);
}

CASE(nothing_stays_idle_on_a_nearly_full_card, ALWAYS, .env = {"GPUSHIM_IDLE=1m"}, BOTH_STORES) {
  start();
  allocate(CARD - 128 * MIB);
  burst(2, 32 * MIB);
  EQUAL(sim_free_bytes(0), 128 * MIB);
}

CASE(nothing_stays_idle_before_a_managed_allocation, ALWAYS, .env = {"GPUSHIM_IDLE=never"},
     BOTH_STORES) {
  CUdeviceptr managed = 0;
  start();
  burst(4, 64 * MIB);
  OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
  EQUAL(taken_from(0), 0);
}

CASE(unused_memory_goes_back_while_the_program_sleeps, ALWAYS, .env = {"GPUSHIM_IDLE=50ms"},
     BOTH_STORES) {
  start();
  for (int round = 0; round < 2; round++) {
    burst(4, 64 * MIB);
    EVENTUALLY(taken_from(0) == 0);
  }
}

CASE(a_free_that_nobody_waits_for_goes_back, POOLING, .env = {"GPUSHIM_IDLE=50ms"}, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = take(64 * MIB, stream);
  OK(sim_timed(stream, block, MIB, 100));
  OK(cuMemFreeAsync(block, stream));
  EVENTUALLY(taken_from(0) == 0);
}

CASE(giving_back_waits_for_no_kernel, ALWAYS & ~ASYNC, .env = {"GPUSHIM_IDLE=100ms"}, BOTH_STORES) {
  start();
  burst(4, 64 * MIB);
  CUstream stream = new_stream();
  OK(sim_parked(stream, 0, 0, GATE));
  EVENTUALLY(taken_from(0) == 0);
  OK(sim_kernel(stream, 0, 0));
  EQUAL(sim_pending_all(), 2);
}

CASE(memory_is_kept_for_two_seconds_by_default, POOL) {
  start();
  uint64_t began = now_ms();
  burst(1, 64 * MIB);
  EVENTUALLY(taken_from(0) == 0);
  AT_LEAST(now_ms() - began, 1000);
}

CASE(idle_never_keeps_memory, POOL, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  burst(1, 64 * MIB);
  sleep_ms(3000);
  EQUAL(taken_from(0), 64 * MIB);
}

CASE(a_release_threshold_keeps_more, ALWAYS, .env = {"STORE=arena", "GPUSHIM_IDLE=20ms"}) {
  start();
  set_pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4 * GIB);
  burst(8, GIB);
  sleep_ms(150);
  BETWEEN(taken_from(0), 4 * GIB - 128 * MIB, 4 * GIB + IDLE_ALLOWANCE);
}

CASE(find_the_card_in_use, HELPER) {
  CUdeviceptr block = 0;
  start();
  EQUAL(reported_free(), 4 * GIB);
  REFUSED(try_take(&block, 8 * GIB, NULL), OUT_OF_MEMORY);
  EQUAL(sim_free_bytes(0), 4 * GIB);
}

CASE(a_neighbours_memory_is_not_free, ALWAYS, .env = {"SIM_SHARED=cards"}, .says = "out of memory",
     BOTH_STORES) {
  start();
  allocate(12 * GIB);
  EQUAL(run_helper("find_the_card_in_use"), 0);
}
