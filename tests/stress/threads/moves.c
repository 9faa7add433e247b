/* Threads allocate, free, map, unmap, copy and launch while GPUSHIM_MODE=fit moves their pages. */
#include "tests/stress/threads/race.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/movable.h"

#include <string.h>

#define LIMIT (256 * MIB)
enum { PASSES = 4, SAMPLE_BYTES = 64 };

static struct movable painted(struct actor *actor, enum movable_kind kind, uint8_t value) {
  struct movable block = movable_take(kind, 2 * MIB + below(actor, 150 * MIB), actor->stream);
  OK(sim_paint(actor->stream, block.address, block.bytes, value, ++actor->owner));
  return block;
}

static void check(struct actor *actor, const struct movable *block, uint8_t value) {
  OK(sim_check(actor->stream, block->address, block->bytes, value, 0));
}

/* The older block goes cold while the newer is read, and is then wanted again. */
static void alternate(struct actor *actor, enum movable_kind kind) {
  uint8_t value = (uint8_t)below(actor, 200);
  struct movable older = painted(actor, kind, value);
  struct movable newer = painted(actor, kind, value + 1);
  for (int pass = 0; pass < PASSES; pass++) check(actor, &newer, value + 1);
  for (int pass = 0; pass < PASSES; pass++) check(actor, &older, value);
  movable_give(&newer, actor->stream);
  movable_give(&older, actor->stream);
}

static void alternate_plain(struct actor *actor) { alternate(actor, MOVABLE_PLAIN); }
static void alternate_ordered(struct actor *actor) { alternate(actor, MOVABLE_ORDERED); }
static void alternate_mapped(struct actor *actor) { alternate(actor, MOVABLE_MAPPED); }

/* The contents stay with the handle, which is unmapped, or mapped twice, while other pages move. */
static void map_again(struct actor *actor) {
  uint8_t value = (uint8_t)below(actor, 200);
  struct movable block = painted(actor, MOVABLE_MAPPED, value);
  for (int pass = 0; pass < PASSES; pass++) {
    struct movable before = block;
    bool overlaps = below(actor, 2);
    if (!overlaps) movable_unmap(&before, actor->stream);
    movable_map(&block);
    OK(sim_paint(actor->stream, block.address, block.bytes, ++value, 0));
    if (overlaps) check(actor, &before, value);
    if (overlaps) movable_unmap(&before, actor->stream);
    check(actor, &block, value);
  }
  movable_give(&block, actor->stream);
}

static void copy_through(struct actor *actor) {
  struct movable block = painted(actor, (enum movable_kind)below(actor, MOVABLE_KINDS), 0);
  uint8_t sent[SAMPLE_BYTES];
  uint8_t received[SAMPLE_BYTES];
  for (int pass = 0; pass < PASSES; pass++) {
    uint8_t value = (uint8_t)below(actor, 200);
    CUdeviceptr sample = block.address + below(actor, block.bytes - SAMPLE_BYTES);
    memset(sent, value + 1, sizeof sent);
    OK(cuMemsetD8Async(block.address, value, block.bytes, actor->stream));
    check(actor, &block, value);
    OK(cuMemcpyHtoDAsync(sample, sent, sizeof sent, actor->stream));
    OK(cuMemcpyDtoHAsync(received, sample, sizeof received, actor->stream));
    OK(cuStreamSynchronize(actor->stream));
    EXPECT(!memcmp(sent, received, sizeof sent));
  }
  movable_give(&block, actor->stream);
}

static void read_counters(struct actor *actor) {
  (void)actor;
  AT_MOST(counters().held, LIMIT);
}

CASE(pages_move_under_every_call, POOL, .talks = true,
     .env = {FITTING, "GPUSHIM_LIMIT=256M", "GPUSHIM_IDLE=10ms"},
     .each = {"SIM_EAGER=0", "SIM_EAGER=1", "GPUSHIM_PAGING=mapped"}) {
  start();
  CUstream stream = new_stream();
  struct movable bystander = movable_take(MOVABLE_PLAIN, LIMIT / 2, stream);
  OK(sim_paint(stream, bystander.address, bystander.bytes, 201, 1));
  START(alternate_plain, alternate_ordered, alternate_mapped, map_again, copy_through, churn_plain,
        churn_ordered, read_counters, trim, cycle_stream, cycle_thread,
        setting_is("GPUSHIM_PAGING", "mapped") ? NULL : capture); /* which forbids a pause */
  EVENTUALLY(counters().moved >= 4 * LIMIT);
  race_stop();
  expect_bytes(bystander.address, bystander.bytes, 201, stream);
  movable_give(&bystander, stream);
  OK(cuCtxSynchronize());
  EQUAL(counters().live + counters().failures, 0);
  AT_MOST(counters().peak_held, LIMIT);
  EVENTUALLY((gpushim_trim(-1), !counters().held && !counters().spilled && !sim_host_bytes()));
  EQUAL(sim_count_objects().mappings + sim_count_objects().handles, 0);
}

CASE(pages_move_while_contexts_end, POOL, .talks = true,
     .env = {FITTING, "GPUSHIM_LIMIT=256M", "SIM_DEVICES=2", "SIM_EAGER=1"}) {
  start();
  START(alternate_plain, alternate_ordered, map_again, reset_device, cycle_context_on_other_device);
  EVENTUALLY(counters().moved >= 4 * LIMIT);
  race_stop();
  EQUAL(counters().live + counters().failures, 0);
}
