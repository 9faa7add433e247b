/* Seeded random programs under GPUSHIM_MODE=fit, whose live blocks are 130% of the limit. No call
 * may fail, no byte or access right may change, the counters must agree with the driver, and the
 * pool's invariants must hold. Kernels find some of the blocks through hidden pointers. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/hiding.h"
#include "tests/support/harness/movable.h"
#include "tests/support/staged/host.h"

#include <stdlib.h>

#define LIMIT GIB
#define LOAD (LIMIT / 10 * 13)
enum { OPERATIONS = 4000, SLOTS = 64, STREAMS = 6, STRIPES = 4 };

/* Each stripe has a value of its own, which shows pages of one block that have changed places. */
static struct slot {
  struct movable block;
  CUstream stream;
  uint64_t owner;
  uint8_t values[STRIPES];
  bool peer_reads;
  struct hidden hidden; /* points to the last stripe */
} slots[SLOTS];
static CUstream streams[STREAMS];
static uint64_t state, owners, live, tables;

static uint64_t below(uint64_t bound) {
  state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (state >> 24) % bound;
}

static void retire_one(void) { (void)sim_retire_random(&state); }

static CUdeviceptr start_of(const struct slot *slot, size_t stripe) {
  return slot->block.address + slot->block.bytes * stripe / STRIPES;
}

static void launch(const struct slot *slot, sim_action action, size_t stripe) {
  sim_work work = {action, start_of(slot, stripe),
                   start_of(slot, stripe + 1) - start_of(slot, stripe), slot->values[stripe],
                   .owner = slot->owner};
  if (stripe == STRIPES - 1) work = through(&slot->hidden, work);
  if (work.hops) work.owner = 0; /* the driver learns of the range out of order */
  OK(sim_launch(slot->stream, work));
}

static void toggle_hiding(struct slot *slot) {
  if (slot->hidden.hops) {
    unhide(&slot->hidden, slot->stream);
    return;
  }
  uint64_t before = counters().allocations;
  slot->hidden = hide((enum hiding)below(HIDINGS), start_of(slot, STRIPES - 1),
                      (size_t)(slot - slots), slot->stream);
  tables += counters().allocations - before;
}

static void paint(struct slot *slot, size_t stripe) {
  slot->values[stripe] = (uint8_t)below(SIM_DIRTY);
  launch(slot, SIM_PAINT, stripe);
}

static void check(const struct slot *slot) {
  for (size_t stripe = 0; stripe < STRIPES; stripe++) launch(slot, SIM_CHECK, stripe);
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
  unhide(&slot->hidden, slot->stream);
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
  unhide(&slot->hidden, slot->stream);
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
  else if (choice < 30)
    paint(slot, below(STRIPES));
  else if (choice < 35)
    toggle_hiding(slot);
  else if (choice < 45)
    launch(slot, SIM_CHECK, STRIPES - 1);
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
  EQUAL(now.allocations, owners + tables);
  BETWEEN(now.live, live, live + (size_t)SLOTS * 8 * MIB);
  AT_MOST(now.peak_held, LIMIT);
  AT_MOST(taken_from(0), LIMIT + 2 * MIB); /* with the module's variable */
  /* The driver rounds small blocks up, and spare host pages are not spilled. */
  BETWEEN(taken_from(0), now.held, now.held + (size_t)SLOTS * 2 * MIB);
  BETWEEN(sim_host_bytes(), now.spilled, now.peak_spilled / 2 * 3 + GIB);
  const char *broken = host_broken_rule();
  if (broken) fail(HERE, "%s", broken);
}

static void run_a_program(void) {
  state = setting_number("SEED");
  sim_set_eager(state % 2);
  host_on_sleep(retire_one);
  start();
  for (size_t i = 0; i < STREAMS; i++) streams[i] = new_stream();
  for (int i = 0; i < (is_sanitized() ? OPERATIONS / 4 : OPERATIONS); i++) {
    operate();
    retire_one();
    audit();
  }
  AT_LEAST(counters().moved, 2 * LIMIT);
  AT_LEAST(counters().peak_spilled, LIMIT / 4);
  for (size_t i = 0; i < SLOTS; i++) vacate(&slots[i]);
  OK(cuCtxSynchronize());
  host_pass(200);
  (void)gpushim_trim(0);
  struct gpushim_counters end = counters();
  EQUAL(end.live + end.pending + end.held + end.spilled, 0);
  EQUAL(end.frees, owners + tables);
  AT_MOST(taken_from(0), 2 * MIB);
  EQUAL(sim_host_bytes(), 0);
  EQUAL(sim_count_objects().mappings + sim_count_objects().handles, 0);
}

#define SETTINGS FITTING, "PRELOAD=", "GPUSHIM_LIMIT=1G", "SIM_DEVICES=2", "GPUSHIM_LOG_FILE=log"

CASE(a_program_larger_than_its_limit, POOL, .env = {SETTINGS},
     .each = {"SEED=1", "SEED=2", "SEED=3", "SEED=4", "SEED=5", "SEED=6"}) {
  run_a_program();
}

CASE(the_same_with_every_page_mapped, POOL, .env = {SETTINGS, "GPUSHIM_PAGING=mapped"},
     .each = {"SEED=1", "SEED=2", "SEED=3", "SEED=4"}) {
  run_a_program();
}
