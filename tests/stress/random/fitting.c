/* Seeded random programs under GPUSHIM_MODE=fit, whose live blocks are 130% of the limit. No call
 * may fail, no byte or access right may change, and the counters must agree with the driver. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/movable.h"
#include "tests/support/staged/host.h"

#include <stdlib.h>

#define LIMIT GIB
#define LOAD (LIMIT / 10 * 13)
enum { OPERATIONS = 4000, SLOTS = 64, STREAMS = 3, STRIPES = 4 };

/* Each stripe has a value of its own, which shows pages of one block that have changed places. */
static struct slot {
  struct movable block;
  CUstream stream;
  uint64_t owner;
  uint8_t values[STRIPES];
  bool peer_reads;
} slots[SLOTS];
static CUstream streams[STREAMS];
static uint64_t state, owners, live;

static uint64_t below(uint64_t bound) {
  state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (state >> 24) % bound;
}

static void retire_one(void) { (void)sim_retire_random(&state); }

static void launch(const struct slot *slot, sim_action action, size_t stripe, CUstream stream) {
  size_t from = slot->block.bytes * stripe / STRIPES;
  size_t to = slot->block.bytes * (stripe + 1) / STRIPES;
  OK(sim_launch(stream, (sim_work){.action = action,
                                   .address = slot->block.address + from,
                                   .bytes = to - from,
                                   .value = slot->values[stripe],
                                   .owner = slot->owner}));
}

static void paint(struct slot *slot, size_t stripe) {
  slot->values[stripe] = (uint8_t)below(SIM_DIRTY);
  launch(slot, SIM_PAINT, stripe, slot->stream);
}

static void check(const struct slot *slot) {
  for (size_t stripe = 0; stripe < STRIPES; stripe++) launch(slot, SIM_CHECK, stripe, slot->stream);
  if (slot->block.kind != MOVABLE_MAPPED) return;
  for (size_t at = 0; at < slot->block.bytes; at += 16 * MIB) {
    unsigned long long rights = 0;
    CUmemLocation peer = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
    OK(cuMemGetAccess(&rights, &peer, slot->block.address + at));
    EQUAL(rights, slot->peer_reads ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_NONE);
  }
}

static void vacate(struct slot *slot) {
  if (!slot->block.address) return;
  check(slot);
  live -= slot->block.bytes;
  movable_give(&slot->block, slot->stream);
}

static void occupy(struct slot *slot) {
  size_t bytes = STRIPES + below(below(4) ? 200 * MIB : 4 * MIB);
  while (live + bytes > LOAD) vacate(&slots[below(SLOTS)]);
  *slot = (struct slot){.stream = streams[below(STREAMS)], .owner = ++owners};
  slot->block = movable_take((enum movable_kind)below(MOVABLE_KINDS), bytes, slot->stream);
  live += slot->block.bytes;
  slot->peer_reads = slot->block.kind == MOVABLE_MAPPED && below(2);
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READ};
  if (slot->peer_reads) OK(cuMemSetAccess(slot->block.address, slot->block.bytes, &access, 1));
  for (size_t stripe = 0; stripe < STRIPES; stripe++) paint(slot, stripe);
}

static void map_elsewhere(struct slot *slot) {
  movable_unmap(&slot->block, slot->stream);
  movable_map(&slot->block);
  slot->peer_reads = false;
}

static void operate(void) {
  struct slot *slot = &slots[below(SLOTS)];
  while (!slot->block.address && live > LOAD - LIMIT / 10) slot = &slots[below(SLOTS)];
  uint64_t choice = below(100);
  if (!slot->block.address)
    occupy(slot);
  else if (choice < 15)
    vacate(slot);
  else if (choice < 35)
    paint(slot, below(STRIPES));
  else if (choice < 75)
    for (uint64_t passes = 1 + below(5); passes; passes--) check(slot);
  else if (choice < 85 && slot->block.kind == MOVABLE_MAPPED)
    map_elsewhere(slot);
  else if (choice < 90)
    OK(cuStreamSynchronize(slot->stream));
  else if (choice < 92)
    (void)gpushim_trim(0);
  else
    host_pass(below(300));
}

static void audit(void) {
  struct gpushim_counters now = counters();
  EQUAL(now.failures, 0);
  EQUAL(now.allocations, owners);
  BETWEEN(now.live, live, live + (size_t)SLOTS * 2 * MIB);
  AT_LEAST(now.held + now.spilled, now.live);
  AT_MOST(now.peak_held, LIMIT);
  AT_MOST(taken_from(0), LIMIT);
  /* The driver rounds small blocks up, and spare host pages are not spilled. */
  BETWEEN(taken_from(0), now.held, now.held + (size_t)SLOTS * 2 * MIB);
  BETWEEN(sim_host_bytes(), now.spilled, now.peak_spilled + 512 * MIB);
}

CASE(host_pages_are_made_ahead_of_a_job_that_grows, POOL,
     .env = {FITTING, "PRELOAD=", "GPUSHIM_LIMIT=1G", "GPUSHIM_LOG_FILE=log"}) {
  start();
  for (size_t taken = 0; taken <= LIMIT; taken += 32 * MIB)
    movable_take(MOVABLE_MAPPED, 32 * MIB, NULL);
  host_pass(300);
  uint64_t creations = sim_calls("cuMemCreate");
  for (int i = 0; i < 4; i++) movable_take(MOVABLE_MAPPED, 32 * MIB, NULL);
  EQUAL(sim_calls("cuMemCreate"), creations);
  EQUAL(sim_host_bytes(), counters().spilled);
}

CASE(a_program_larger_than_its_limit, POOL,
     .env = {FITTING, "PRELOAD=", "GPUSHIM_LIMIT=1G", "SIM_DEVICES=2", "GPUSHIM_LOG_FILE=log"},
     .each = {"SEED=1", "SEED=2", "SEED=3", "SEED=4", "SEED=5", "SEED=6"}) {
  const char *seed = getenv("SEED");
  state = seed ? strtoull(seed, NULL, 10) : 0;
  sim_set_eager(state % 2);
  host_on_sleep(retire_one);
  start();
  for (size_t i = 0; i < STREAMS; i++) streams[i] = new_stream();
  for (int i = 0; i < (is_sanitized() ? OPERATIONS / 4 : OPERATIONS); i++) {
    operate();
    retire_one();
    audit();
  }
  AT_LEAST(copies_of_pages(), 100);
  AT_LEAST(counters().peak_spilled, LIMIT / 4);
  for (size_t i = 0; i < SLOTS; i++) vacate(&slots[i]);
  OK(cuCtxSynchronize());
  (void)gpushim_trim(0);
  struct gpushim_counters end = counters();
  EQUAL(end.live + end.pending + end.held + end.spilled, 0);
  EQUAL(end.frees, owners);
  EQUAL(taken_from(0) + sim_host_bytes(), 0);
  EQUAL(sim_count_objects().mappings + sim_count_objects().handles, 0);
}
