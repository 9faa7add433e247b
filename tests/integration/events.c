/* Pending memory that the program's own events have ordered a stream behind. */
#include "tests/support/harness/program.h"

/* What the card may give out beyond the blocks. */
#define SPARE (64 * MIB)

static CUevent record(CUstream stream) {
  CUevent event = NULL;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuEventRecord(event, stream));
  return event;
}

static void use_and_free(CUdeviceptr block, size_t bytes, CUstream stream) {
  use(block, bytes, stream);
  OK(cuMemFreeAsync(block, stream));
}

static CUstream stream_with_a_parked_free(void) {
  CUstream stream = new_stream();
  OK(sim_parked(stream, 0, 0, GATE));
  use_and_free(allocate_on(GIB, stream), GIB, stream);
  return stream;
}

static void finish(void) {
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

static void expect_a_block_without_the_gate(CUstream stream) {
  use(allocate_on(GIB, stream), GIB, stream);
  (void)sim_retire_all();
  OK(cuStreamQuery(stream));
}

CASE(a_pipeline_holds_one_block, POOLING, .each = {"DEPENDENCIES=on", "DEPENDENCIES=off"}) {
  start();
  CUstream producer = new_stream();
  CUstream consumer = new_stream();
  CUevent filled = record(producer);
  CUevent freed = record(consumer);
  set_pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                     setting_is("DEPENDENCIES", "on"));
  OK(sim_parked(consumer, 0, 0, GATE));
  for (uint8_t round = 1; round <= 40; round++) {
    CUdeviceptr block = allocate_on(2 * GIB, producer);
    OK(sim_paint(producer, block, 2 * GIB, round, round));
    OK(cuEventRecord(filled, producer));
    OK(cuStreamWaitEvent(consumer, filled, 0));
    OK(sim_check(consumer, block, 2 * GIB, round, round));
    OK(cuMemFreeAsync(block, consumer));
    OK(cuEventRecord(freed, consumer));
    OK(cuStreamWaitEvent(producer, freed, 0));
    AT_MOST(taken_from(0), 2 * GIB + SPARE);
  }
  finish();
}

/* One item through three stalled streams. The second frees its input and then makes its output. */
static void pass_item(const CUstream streams[3], size_t input, size_t output) {
  CUdeviceptr block = allocate_on(input, streams[0]);
  OK(cuStreamWaitEvent(streams[1], record(streams[0]), 0));
  use_and_free(block, input, streams[1]);
  block = allocate_on(output, streams[1]);
  OK(cuStreamWaitEvent(streams[2], record(streams[1]), 0));
  use_and_free(block, output, streams[2]);
  OK(cuStreamWaitEvent(streams[0], record(streams[2]), 0));
}

CASE(stages_keep_to_their_own_sizes_unless_the_card_is_full, POOLING,
     .each = {"CARD=empty", "CARD=full"}) {
  start();
  size_t ballast = setting_is("CARD", "full") ? CARD - GIB - SPARE : 0;
  if (ballast) allocate(ballast);
  CUstream streams[] = {new_stream(), new_stream(), new_stream()};
  OK(sim_parked(streams[0], 0, 0, GATE));
  for (int item = 0; item < 20; item++) pass_item(streams, GIB, 400 * MIB);
  AT_MOST(taken_from(0), ballast + GIB + 400 * MIB + SPARE);
  finish();
}

CASE(stages_whose_sizes_never_recur_still_reuse, POOLING) {
  start();
  CUstream streams[] = {new_stream(), new_stream(), new_stream()};
  OK(sim_parked(streams[0], 0, 0, GATE));
  for (size_t item = 0; item < 40; item++)
    pass_item(streams, (500 + item * 37 % 101) * MIB, (200 + item * 53 % 97) * MIB);
  AT_MOST(taken_from(0), 2 * (600 + 300) * MIB);
  finish();
}

CASE(a_chain_of_events_is_followed, POOLING, .each = {"EVENTS=kept", "EVENTS=destroyed"}) {
  start();
  CUstream stream = stream_with_a_parked_free();
  for (int link = 0; link < 2; link++) {
    CUevent event = record(stream);
    stream = new_stream();
    OK(cuStreamWaitEvent(stream, event, 0));
    if (setting_is("EVENTS", "destroyed")) OK(cuEventDestroy(event));
  }
  use(allocate_on(GIB, stream), GIB, stream);
  AT_MOST(taken_from(0), GIB + SPARE);
  finish();
}

CASE(an_event_from_before_the_free_allows_no_reuse, ALWAYS) {
  start();
  CUstream stream = new_stream();
  CUstream other = new_stream();
  CUdeviceptr block = allocate_on(GIB, other);
  use_and_free(allocate_on(MIB, other), MIB, other); /* so that the event does cover a free */
  CUevent early = record(other);
  OK(sim_parked(other, block, GIB, GATE));
  use_and_free(block, GIB, other);
  OK(sim_kernel(other, 0, 0));
  OK(cuStreamWaitEvent(stream, early, 0));
  expect_a_block_without_the_gate(stream);
  finish();
}

CASE(an_event_that_is_recorded_again_forgets_the_free, ALWAYS) {
  start();
  CUstream stream = new_stream();
  CUevent event = record(stream_with_a_parked_free());
  OK(cuEventRecord(event, new_stream()));
  OK(cuStreamWaitEvent(stream, event, 0));
  expect_a_block_without_the_gate(stream);
  finish();
}

/* A pipeline's first round often waits for an event that has never been recorded. */
CASE(a_new_event_inherits_nothing_with_its_handle, ALWAYS) {
  start();
  CUstream stream = new_stream();
  /* The simulated driver holds a handle back for a few thousand events, and so does the heap for
   * the first few. */
  for (int i = 0; i < 5000; i++) OK(cuEventDestroy(record(stream)));
  CUevent old = record(stream_with_a_parked_free());
  CUevent event = NULL;
  OK(cuEventDestroy(old));
  for (int i = 0; event != old; i++) {
    if (i == 20000) skip("the handle did not come back");
    if (event) OK(cuEventDestroy(event));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  }
  OK(cuStreamWaitEvent(stream, event, 0));
  expect_a_block_without_the_gate(stream);
  finish();
}
