/* GPUSHIM_FILL. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/program.h"

static void expect_filled_blocks(uint8_t value) {
  static const size_t sizes[] = {1, 1001, 4 * MIB, 300 * MIB + 3};
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < COUNT(sizes); i++) {
    for (int round = 0; round < 3; round++) {
      CUdeviceptr block = take(sizes[i], stream);
      OK(sim_check(stream, block, sizes[i], value, 0));
      OK(sim_paint(stream, block, sizes[i], 0x55, 0));
      OK(round ? cuMemFreeAsync(block, stream) : try_give(block, stream));
    }
  }
  OK(cuCtxSynchronize());
}

CASE(new_and_recycled_blocks_are_zeroed, PRELOADED, .env = {"GPUSHIM_FILL=zero"}, BOTH_STORES) {
  expect_filled_blocks(0);
}

CASE(new_and_recycled_blocks_are_poisoned, PRELOADED, .env = {"GPUSHIM_FILL=poison"}, BOTH_STORES) {
  expect_filled_blocks(0xff);
}

CASE(pitched_and_forwarded_blocks_are_filled, PRELOADED, .env = {"GPUSHIM_FILL=zero"}) {
  CUdeviceptr block = 0;
  size_t pitch = 0;
  start();
  CUstream stream = new_stream();
  OK(cuMemAllocPitch(&block, &pitch, 1000, 30, 4));
  expect_bytes(block, pitch * 30, 0, stream);
  OK(cuMemAllocFromPoolAsync(&block, MIB, new_pool(CU_MEM_HANDLE_TYPE_NONE, GIB), stream));
  expect_bytes(block, MIB, 0, stream);
}

CASE(a_fill_does_not_wait_for_other_work, POOL, .env = {"GPUSHIM_FILL=zero"}, BOTH_STORES) {
  start();
  CUstream stream = new_stream();
  OK(sim_parked(NULL, 0, 0, GATE));
  expect_bytes(take(MIB, stream), MIB, 0, stream);
  OK(sim_parked(stream, 0, 0, GATE));
  take(MIB, stream);
}

CASE(a_fill_keeps_a_capture_valid, POOL, .env = {"GPUSHIM_FILL=zero"}) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  start();
  CUstream stream = new_stream();
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(sim_check(stream, allocate(MIB), MIB, 0, 0));
  OK(cuMemFreeAsync(allocate_on(MIB, stream), stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphLaunch(executable, stream));
  OK(cuStreamSynchronize(stream));
}

CASE(nothing_is_written_by_default, ALWAYS, BOTH_STORES) {
  start();
  expect_bytes(take(MIB, NULL), MIB, SIM_DIRTY, NULL);
}

CASE(a_block_that_cannot_be_filled_is_not_handed_out, POOLING, .env = {"GPUSHIM_FILL=zero"},
     BOTH_STORES) {
  CUdeviceptr block = 0;
  start();
  sim_fail("cuMemsetD8Async", 1, false, CUDA_ERROR_UNKNOWN);
  REFUSED(try_take(&block, 4 * MIB, new_stream()), UNKNOWN);
  EQUAL(block, 0);
  EQUAL(counters().live, 0);
}
