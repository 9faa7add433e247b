/* A stream-ordered request is met from scattered pending pages, and the host does not wait. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/program.h"

CASE(scattered_pages_are_stitched_while_kernels_are_parked, POOLING, .talks = true,
     .each = {"STREAM=same", "STREAM=other"}) {
  start();
  struct crowd crowd = crowd_card(new_stream());
  CUstream stream = setting_is("STREAM", "same") ? crowd.stream : new_stream();
  /* Every other one, so that no two lie side by side. */
  for (size_t i = 0; i < crowd.pairs; i += 2) free_behind(&crowd, i, i + 1, GATE);
  CUdeviceptr block = allocate_on(6 * GIB, stream);
  use(block, 6 * GIB, stream);
  EQUAL(sim_retire_all(), 0);
  EQUAL(logged("with memory whose frees are still queued"), 1);
  sim_open(GATE);
  OK(cuCtxSynchronize());
  expect_survivors(&crowd);
  AT_MOST(counters().held, taken_from(0));

  OK(cuMemFreeAsync(block, stream));
  for (size_t i = 0; i < crowd.pairs; i++) {
    if (i % 2) OK(cuMemFreeAsync(crowd.temporaries[i], stream));
    OK(cuMemFreeAsync(crowd.survivors[i], stream));
  }
  OK(cuCtxSynchronize());
  gpushim_trim(0);
  EQUAL(sim_count_objects().mappings, 0);
  EQUAL(taken_from(0), 0);
}

CASE(a_block_made_of_adjacent_queued_frees_is_a_rescue, POOLING, .says = "rescued") {
  start();
  struct crowd crowd = crowd_card(new_stream());
  free_behind(&crowd, 0, crowd.pairs, GATE);
  use(allocate_on(6 * GIB, crowd.stream), 6 * GIB, crowd.stream);
  EQUAL(counters().rescues, 1);
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(stitched_pages_are_counted_once_and_not_spilled, POOL,
     .env = {"GPUSHIM_LIMIT=8G", "GPUSHIM_SPILL=4G"}, .talks = true) {
  struct crowd crowd = {.pairs = 8};
  start();
  crowd.stream = new_stream();
  for (size_t i = 0; i < crowd.pairs; i++) crowd.temporaries[i] = allocate_on(GIB, crowd.stream);
  for (size_t i = 0; i < crowd.pairs; i += 2) free_behind(&crowd, i, i + 1, GATE);
  use(allocate_on(4 * GIB, crowd.stream), 4 * GIB, crowd.stream);
  EQUAL(counters().peak_held, 8 * GIB);
  EQUAL(counters().peak_spilled, 0);
  sim_open(GATE);
  OK(cuCtxSynchronize());
}
