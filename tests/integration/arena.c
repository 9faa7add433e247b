/* The arena behind stream-ordered allocation: pages on demand, and reuse of pending ranges. */
#include "tests/support/harness/program.h"

#include <stdlib.h>

CASE(pages_are_mapped_on_demand, POOLING) {
  start();
  CUstream stream = new_stream();
  EQUAL(taken_from(0), 0);
  use(allocate_on(1000, stream), 1000, stream);
  BETWEEN(taken_from(0), 1000, 32 * MIB);
  use(allocate_on(GIB, stream), GIB, stream);
  BETWEEN(taken_from(0), GIB, GIB + 160 * MIB);
  EQUAL(sim_count_objects().pool_blocks, 0);
  OK(cuStreamSynchronize(stream));
}

CASE(large_blocks_use_large_pages, POOL) {
  start();
  allocate_on(4 * GIB, new_stream());
  BETWEEN(sim_calls("cuMemCreate"), 1, 4 * GIB / (8 * MIB));
}

CASE(small_blocks_share_pages, ALWAYS) {
  start();
  CUstream stream = new_stream();
  for (int i = 0; i < 2000; i++) use(allocate_on(1000, stream), 1000, stream);
  AT_MOST(taken_from(0), 32 * MIB);
  OK(cuStreamSynchronize(stream));
}

CASE(a_stream_reuses_its_pending_range_at_once, ALWAYS) {
  start();
  CUstream stream = new_stream();
  OK(sim_parked(stream, 0, 0, GATE));
  for (int i = 0; i < 100; i++) {
    CUdeviceptr block = allocate_on(GIB, stream);
    use(block, GIB, stream);
    OK(cuMemFreeAsync(block, stream));
  }
  AT_MOST(taken_from(0), GIB + 128 * MIB);
  sim_open(GATE);
  OK(cuStreamSynchronize(stream));
}

/* Leaves one pending block that covers all but `room` of the card. */
static void park_a_free(CUstream stream, size_t room) {
  CUdeviceptr block = allocate_on(CARD - room, stream);
  OK(sim_parked(stream, block, CARD - room, GATE));
  use(block, CARD - room, stream);
  OK(cuMemFreeAsync(block, stream));
}

CASE(a_pending_range_is_taken_without_a_host_wait, ALWAYS, .talks = true,
     .each = {"FROM=own stream", "FROM=other stream"}) {
  start();
  CUstream stream = new_stream();
  park_a_free(setting_is("FROM", "own stream") ? stream : new_stream(), 4 * GIB);
  use(allocate_on(10 * GIB, stream), 10 * GIB, stream);
  EQUAL(sim_retire_all(), 0);
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(a_small_request_takes_a_large_pending_range, ALWAYS, .talks = true,
     .each = {"FROM=own stream", "FROM=other stream"}) {
  start();
  CUstream stream = new_stream();
  park_a_free(setting_is("FROM", "own stream") ? stream : new_stream(), 0);
  use(allocate_on(1000, stream), 1000, stream);
  EQUAL(sim_retire_all(), 0);
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(streams_are_not_tied_together_while_there_is_room, ALWAYS) {
  start();
  CUstream stream = new_stream();
  park_a_free(new_stream(), CARD - GIB);
  use(allocate_on(GIB, stream), GIB, stream);
  OK(cuStreamSynchronize(stream));
}

CASE(the_reuse_policy_can_forbid_a_wait_on_the_device, ALWAYS, .talks = true,
     .env = {"GPUSHIM_DRAIN_TIMEOUT=50ms"}) {
  CUdeviceptr block = 0;
  start();
  set_pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0);
  park_a_free(new_stream(), 4 * GIB);
  REFUSED(cuMemAllocAsync(&block, 10 * GIB, new_stream()), OUT_OF_MEMORY);
}

CASE(scattered_survivors_leave_nine_tenths_of_the_card, BARE | POOLING, .talks = true,
     BOTH_STORES) {
  enum { PAIRS = 640 };
  static CUdeviceptr temporaries[PAIRS], survivors[PAIRS];
  CUdeviceptr block = 0;
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < PAIRS; i++) {
    temporaries[i] = allocate_on(24 * MIB, stream);
    survivors[i] = allocate_on(MIB, stream);
    OK(sim_paint(stream, survivors[i], MIB, (uint8_t)i, 0));
  }
  for (size_t i = 0; i < PAIRS; i++) OK(cuMemFreeAsync(temporaries[i], stream));
  OK(cuCtxSynchronize());
  RESCUED(try_take(&block, CARD / 10 * 9, stream));
  use(block, CARD / 10 * 9, stream);
  for (size_t i = 0; i < PAIRS; i++) expect_bytes(survivors[i], MIB, (uint8_t)i, stream);
}

CASE(holes_between_live_blocks_are_not_stranded, ALWAYS, .talks = true) {
  CUdeviceptr blocks[60];
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = allocate_on(256 * MIB, stream);
    OK(sim_paint(stream, blocks[i], 256 * MIB, (uint8_t)i, 0));
  }
  for (size_t i = 0; i < COUNT(blocks); i += 2) OK(cuMemFreeAsync(blocks[i], stream));
  OK(cuStreamSynchronize(stream));
  use(allocate_on(8 * GIB, stream), 8 * GIB, stream);
  for (size_t i = 1; i < COUNT(blocks); i += 2)
    expect_bytes(blocks[i], 256 * MIB, (uint8_t)i, stream);
}

CASE(copies_and_memsets_cross_the_seams, ALWAYS) {
  const size_t bytes = 300 * MIB + 12;
  start();
  CUstream stream = new_stream();
  CUdeviceptr from = allocate_on(bytes, stream);
  CUdeviceptr to = allocate_on(bytes, stream);
  OK(cuMemsetD8Async(from, 7, bytes, stream));
  OK(cuMemcpyDtoDAsync(to, from, bytes, stream));
  expect_bytes(to, bytes, 7, stream);
}

CASE(without_an_address_range_the_driver_serves, ALWAYS, .talks = true) {
  start();
  sim_fail("cuMemAddressReserve", 1, true, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr block = allocate_on(GIB, NULL);
  use(block, GIB, NULL);
  EQUAL(sim_count_objects().pool_blocks, 1);
  OK(cuMemFreeAsync(block, NULL));
  OK(cuCtxSynchronize());
}

CASE(a_failed_mapping_loses_no_page, POOL, .talks = true,
     .each = {"CALL=cuMemCreate", "CALL=cuMemMap", "CALL=cuMemSetAccess"}) {
  start();
  for (uint64_t nth = 1; nth <= 3; nth++) {
    CUdeviceptr block = 0;
    sim_fail(getenv("CALL"), nth, true, CUDA_ERROR_OUT_OF_MEMORY);
    CUresult result = cuMemAllocAsync(&block, GIB, NULL);
    EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(nth > 1 || sim_failures());
    sim_fail(NULL, 0, false, CUDA_SUCCESS);
    if (result == CUDA_SUCCESS) {
      use(block, GIB, NULL);
      OK(cuMemFreeAsync(block, NULL));
    }
    OK(cuCtxSynchronize());
    OK(cuMemPoolTrimTo(default_pool(0), 0));
    EQUAL(taken_from(0), 0);
  }
}
