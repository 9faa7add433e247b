/* The arena takes no more than the driver would, and leaves programs the same leeway. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/program.h"

/* The kernel in the way waits for the host, which no hook can tell. */
CASE(a_full_card_takes_an_advance_from_the_stream_that_moves, POOLING, .talks = true) {
  start();
  CUstream parked = new_stream();
  CUstream moving = new_stream();
  CUstream taker = new_stream();
  CUdeviceptr stuck = allocate_on(4 * GIB, parked);
  allocate_on(4 * GIB, taker);
  CUdeviceptr freed = allocate_on(6 * GIB, moving);
  OK(sim_parked(parked, stuck, 4 * GIB, GATE));
  OK(cuMemFreeAsync(stuck, parked));
  sleep_ms(1000);
  use(freed, 6 * GIB, moving);
  OK(cuMemFreeAsync(freed, moving));
  use(allocate_on(4 * GIB, taker), 4 * GIB, taker);
  AT_LEAST(sim_pending(moving), 1);
  (void)sim_retire_all();
  OK(cuStreamQuery(taker));
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(a_long_pending_block_serves_many_short_ones, POOLING) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(8 * GIB, stream);
  OK(sim_parked(stream, block, 8 * GIB, GATE));
  OK(cuMemFreeAsync(block, stream));
  uint64_t created = sim_calls("cuMemCreate");
  for (int i = 0; i < 128; i++) use(allocate_on(64 * MIB, stream), 64 * MIB, stream);
  EQUAL(sim_calls("cuMemCreate"), created);
  sim_open(GATE);
  OK(cuStreamSynchronize(stream));
}

/* Each length fills its pages exactly, sooner or later. */
CASE(a_kernel_may_read_just_past_the_last_block, POOLING) {
  static const size_t lengths[] = {8 * KIB, 128 * KIB, 2 * MIB, 32 * MIB, 128 * MIB, GIB};
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < COUNT(lengths); i++)
    for (size_t sum = 0; sum < 8 * MIB; sum += lengths[i])
      OK(sim_kernel(stream, allocate_on(lengths[i], stream), lengths[i] + 4 * KIB));
  OK(cuStreamSynchronize(stream));
}

CASE(the_page_behind_a_block_outlasts_its_freed_neighbour, POOLING) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(GIB, stream);
  CUdeviceptr neighbour = allocate_on(4 * GIB, stream);
  OK(cuMemFreeAsync(neighbour, stream));
  OK(cuStreamSynchronize(stream));
  EVENTUALLY(taken_from(0) <= GIB + 64 * MIB);
  OK(sim_kernel(stream, block, GIB + 4 * KIB));
  OK(cuStreamSynchronize(stream));
}

CASE(short_lived_busy_streams_leave_nothing_behind, POOLING) {
  enum { AT_ONCE = 10, EVENTS_OF_A_LANE = 16 };
  start();
  for (int i = 0; i < 1500; i++) {
    if (i % AT_ONCE == 0) (void)sim_retire_all();
    CUstream stream = new_stream();
    CUdeviceptr block = allocate_on(MIB, stream);
    use(block, MIB, stream);
    OK(cuMemFreeAsync(block, stream));
    OK(cuStreamDestroy(stream));
  }
  AT_MOST(sim_count_objects().events, 2 * AT_ONCE * EVENTS_OF_A_LANE);
  AT_MOST(counters().peak_held, 32 * MIB);
  OK(cuCtxSynchronize());
  gpushim_trim(0);
  EQUAL(taken_from(0), 0);
}
