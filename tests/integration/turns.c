/* Under GPUSHIM_MODE=fit, pages whose tensors are never live together take turns on the card. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/segment.h"

#include <stdlib.h>

/* The card holds the weights and one temporary. */
#define TIGHT FITTING, "GPUSHIM_LIMIT=512M", "SIM_EAGER=1", "GPUSHIM_LOG_FILE=log"
#define TENSOR (256 * MIB)
#define FIRST TENSOR
#define SECOND (2 * TENSOR)

static struct segment segment;
static CUstream stream;

static void read_weights(void) {
  for (int pass = 0; pass < 2; pass++) OK(sim_check(stream, segment.base, TENSOR, 1, 1));
}

static CUdeviceptr compute(size_t offset, uint8_t value) {
  CUdeviceptr tensor = tensor_begin(&segment, offset, TENSOR);
  OK(sim_paint(stream, tensor, TENSOR, value, value));
  return tensor;
}

static void finish_with(size_t offset, uint8_t value) {
  OK(sim_check(stream, segment.base + offset, TENSOR, value, value));
  tensor_end(&segment, offset, TENSOR);
}

static void step(void) {
  for (size_t offset = FIRST; offset <= SECOND; offset += TENSOR) {
    EXPECT(!sim_is_on_host(compute(offset, 2)));
    finish_with(offset, 2);
    read_weights();
  }
}

static void begin_turns(void) {
  start();
  stream = new_stream();
  compute(0, 1);
  step();
}

CASE(a_turn_maps_and_copies_nothing, POOL, .env = {TIGHT}) {
  begin_turns();
  uint64_t maps = sim_calls("cuMemMap");
  for (int i = 0; i < 5; i++) step();
  EQUAL(sim_calls("cuMemMap"), maps);
  EQUAL(copies_of_pages(), 0);
  AT_MOST(taken_from(0), 2 * TENSOR);
}

CASE(partners_that_are_needed_together_part, POOL, .env = {TIGHT}) {
  begin_turns();
  compute(SECOND, 3);
  compute(FIRST, 4);
  finish_with(SECOND, 3);
  finish_with(FIRST, 4);
  read_weights();
  OK(cuCtxSynchronize());
}

CASE(a_tensor_that_was_freed_just_now_is_still_there_for_the_next_kernel, POOL, .env = {TIGHT}) {
  begin_turns();
  compute(SECOND, 3);
  tensor_end(&segment, SECOND, TENSOR);
  compute(FIRST, 4);
  OK(sim_check(stream, segment.base + SECOND, TENSOR, 3, 3));
  OK(cuCtxSynchronize());
}

CASE(work_that_cannot_be_waited_for_keeps_its_frame, POOL,
     .env = {TIGHT, "GPUSHIM_DRAIN_TIMEOUT=20ms"}) {
  begin_turns();
  CUstream side = new_stream();
  compute(SECOND, 3);
  OK(cuStreamSynchronize(stream));
  OK(sim_parked(side, 0, 0, GATE));
  OK(sim_check(side, segment.base + SECOND, TENSOR, 3, 3));
  tensor_end(&segment, SECOND, TENSOR);
  read_weights();
  EXPECT(sim_is_on_host(compute(FIRST, 4)));
  OK(cuStreamSynchronize(stream));
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(turns_end_when_the_tensors_do_not_add_up, POOL, .env = {TIGHT}) {
  begin_turns();
  segment.allocated += MIB;
  compute(SECOND, 3);
  compute(FIRST, 4);
  finish_with(SECOND, 3);
  OK(cuCtxSynchronize());
}

CASE(turns_end_when_the_card_has_room, POOL, .env = {TIGHT}) {
  begin_turns();
  tensor_end(&segment, 0, TENSOR);
  segment_unmap(&segment, 0, TENSOR);
  CUdeviceptr first = compute(FIRST, 3);
  for (int pass = 0; pass < 4; pass++) OK(sim_check(stream, first, TENSOR, 3, 3));
  EQUAL(counters().spilled, 0);
}

CASE(either_partner_can_be_given_back, POOL, .env = {TIGHT}, .each = {"GONE=1", "GONE=2"}) {
  const char *gone = getenv("GONE");
  size_t offset = gone && *gone == '1' ? FIRST : SECOND;
  begin_turns();
  segment_unmap(&segment, offset, TENSOR);
  EQUAL(counters().spilled, 0);
  EQUAL(taken_from(0), 2 * TENSOR);
  compute(FIRST + SECOND - offset, 3);
  finish_with(FIRST + SECOND - offset, 3);
  OK(cuCtxSynchronize());
}

/* Too short for turns, so the pages of a hole make way. Nothing has been copied before. */
CASE(a_hole_goes_to_the_host_without_a_copy, POOL, .env = {TIGHT}) {
  const size_t bytes = 3 * SEGMENT_PAGE;
  start();
  stream = new_stream();
  compute(0, 1);
  compute(FIRST, 2);
  finish_with(FIRST, 2);
  for (int i = 0; i < 20; i++) read_weights();
  CUdeviceptr tensor = tensor_begin(&segment, SECOND, bytes);
  OK(sim_paint(stream, tensor, bytes, 3, 3));
  EXPECT(!sim_is_on_host(tensor));
  AT_MOST(copies_of_pages(), bytes / SEGMENT_PAGE);
  read_weights();
  OK(cuCtxSynchronize());
}

CASE(partners_make_way_for_a_call_that_cannot_use_the_host, POOL, .env = {TIGHT}) {
  CUdeviceptr pitched = 0;
  size_t pitch = 0;
  begin_turns();
  compute(SECOND, 3);
  OK(cuMemAllocPitch(&pitched, &pitch, MIB, 384, 4));
  AT_MOST(taken_from(0), 2 * TENSOR);
  compute(FIRST, 4);
  finish_with(SECOND, 3);
  finish_with(FIRST, 4);
  read_weights();
  OK(cuCtxSynchronize());
}

/* Whoever imported the page still uses its frame. */
CASE(a_partner_does_not_inherit_a_frame_that_was_shared, POOL,
     .env = {TIGHT, "SIM_DRIVER_VERSION=13050"}) {
  begin_turns();
  compute(SECOND, 3);
  for (size_t i = 0; i < TENSOR / SEGMENT_PAGE; i++)
    OK(multicast_bind_memory(1, 0, segment.pages[SECOND / SEGMENT_PAGE + i], 0, 2 * MIB, 0));
  finish_with(SECOND, 3);
  segment_unmap(&segment, SECOND, TENSOR);
  for (size_t at = 0; at < TENSOR; at += SEGMENT_PAGE)
    EXPECT(sim_is_on_host(segment.base + FIRST + at));
  compute(FIRST, 4);
  finish_with(FIRST, 4);
  OK(cuCtxSynchronize());
}
