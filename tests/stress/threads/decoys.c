/* Threads reach their blocks through hidden pointers, while every page that can leave does so. */
#include "tests/support/decoys/decoys.h"
#include "tests/stress/threads/race.h"
#include "tests/support/harness/away.h"
#include "tests/support/harness/counters.h"
#include "tests/support/harness/hiding.h"
#include "tests/support/harness/movable.h"

#include <stdatomic.h>

static atomic_uint uses[HIDINGS];

static void hide_and_use(struct actor *actor) {
  CUstream stream = actor->stream;
  enum hiding way = (enum hiding)below(actor, HIDINGS);
  size_t bytes = 2 * MIB + below(actor, below(actor, 4) ? 20 * MIB : 150 * MIB);
  struct movable block =
      movable_take((enum movable_kind)below(actor, MOVABLE_KINDS), bytes, stream);
  /* The pointer may lie anywhere in the block. */
  size_t skipped = below(actor, 2) * below(actor, block.bytes);
  sim_work work = {SIM_PAINT, block.address + skipped, block.bytes - skipped, .value = 1};
  OK(sim_launch(stream, work));
  struct hidden hidden = hide(way, work.address, actor->owner >> 32, stream);
  for (uint64_t passes = 1 + below(actor, 4); passes; passes--) {
    for (int step = 0; step < 2; step++) {
      work.action = step ? SIM_PAINT : SIM_CHECK;
      work.value += (uint8_t)step;
      OK(sim_launch(stream, below(actor, 4) ? through(&hidden, work) : work));
    }
    if (!below(actor, 3)) OK(cuStreamSynchronize(stream));
  }
  unhide(&hidden, stream);
  if (below(actor, 2)) OK(sim_check(stream, work.address, work.bytes, work.value, 0));
  movable_give(&block, stream);
  atomic_fetch_add_explicit(&uses[way], 1, memory_order_relaxed);
}

CASE(hidden_pointers_never_lead_to_a_decoy, POOL, .talks = true,
     .env = {FITTING, "PRELOAD=", "GPUSHIM_LIMIT=256M"}, .each = {"SIM_EAGER=0", "SIM_EAGER=1"}) {
  (void)decoys_arm(true);
  START(hide_and_use, hide_and_use, hide_and_use, hide_and_use);
  for (enum hiding way = 0; way < HIDINGS; way++)
    EVENTUALLY(atomic_load_explicit(&uses[way], memory_order_relaxed) >= 3);
  race_stop();
  AT_LEAST(decoys_arm(false), 50);
  EQUAL(counters().live + counters().failures, 0);
}

CASE(an_escape_ends_when_its_pointer_is_gone, POOL, .env = {FITTING, "PRELOAD=", "SIM_EAGER=1"},
     .talks = true, EACH_HIDING) {
  const size_t bytes = 128 * MIB;
  start();
  CUdeviceptr block = allocate(bytes);
  OK(sim_paint(NULL, block, bytes, 1, 0));
  struct hidden hidden = hide(chosen_hiding(), block, 0, NULL);
  (void)decoys_arm(true);
  for (int i = 0; i < 8; i++)
    OK(sim_launch(NULL, through(&hidden, (sim_work){SIM_CHECK, block, bytes, .value = 1})));
  unhide(&hidden, NULL);
  if (chosen_hiding() != HIDING_VARIABLE)
    EVENTUALLY((OK(sim_kernel(NULL, 0, 0)), counters().spilled >= bytes));
  expect_bytes(block, bytes, 1, NULL);
}

/* The block and its table are each the start of a reservation that then grows and shrinks. */
CASE(a_hidden_pointer_outlasts_the_mappings_beside_it, POOL, .talks = true,
     .env = {FITTING, "PRELOAD=", "SIM_EAGER=1"}) {
  const size_t bytes = 128 * MIB;
  start();
  CUmemAllocationProp properties = device_pages();
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr starts[2];
  for (size_t i = 0; i < COUNT(starts); i++) {
    OK(cuMemAddressReserve(&starts[i], 3 * bytes, 0, 0, 0));
    OK(cuMemCreate(&handle, bytes, &properties, 0));
    OK(cuMemMap(starts[i], bytes, 0, handle, 0));
    OK(cuMemSetAccess(starts[i], bytes, &access, 1));
  }
  OK(sim_paint(NULL, starts[0], bytes, 1, 0));
  OK(sim_store(NULL, starts[1], starts[0]));
  for (int round = 0; round < 4; round++) {
    for (size_t i = 0; i < COUNT(starts); i++) {
      OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
      OK(cuMemMap(starts[i] + bytes, 2 * MIB, 0, handle, 0));
      OK(cuMemUnmap(starts[i] + bytes, 2 * MIB));
      OK(cuMemRelease(handle));
    }
    (void)decoys_arm(true);
    for (int i = 0; i < 4; i++) OK(sim_kernel(NULL, 0, 0));
    OK(sim_launch(NULL, (sim_work){SIM_CHECK, starts[1], bytes, .value = 1, .hops = 1}));
    OK(cuCtxSynchronize());
  }
}

CASE(a_table_that_moves_in_a_pause_is_still_searched, POOL, .talks = true,
     .env = {FITTING, "PRELOAD=", "SIM_EAGER=1"}) {
  const size_t bytes = 128 * MIB;
  start();
  CUdeviceptr block = allocate(bytes);
  CUdeviceptr table = allocate(bytes);
  OK(sim_paint(NULL, block, bytes, 1, 0));
  OK(sim_store(NULL, table, block));
  OK(cuCtxSynchronize());
  decoys_lower(table);
  EXPECT(sim_is_on_host(table));
  (void)decoys_arm(true);
  OK(sim_launch(NULL, (sim_work){SIM_CHECK, table, bytes, .value = 1, .hops = 1}));
  OK(cuCtxSynchronize());
}

/* The table's page has paid to come to the card, whose every frame is then held. */
CASE(a_pause_does_not_wait_for_calls_that_wait_for_it, POOL, .talks = true,
     .env = {PAGING, "PRELOAD="}) {
  start();
  CUdeviceptr table = allocate(BLOCK);
  OK(sim_store(NULL, table, allocate(2 * MIB)));
  OK(cuCtxSynchronize());
  decoys_lower(table);
  crowd_once();
  EXPECT(sim_is_on_host(table));
  uint64_t before = counters().paused_ns;
  decoys_crowd_pauses();
  EVENTUALLY((reread(table, BLOCK), counters().paused_ns > before));
  AT_MOST(counters().paused_ns - before, UINT64_C(3000000000));
}

/* The parked kernel keeps the freed block among those that a search reads. */
CASE(a_search_leaves_new_pages_alone_until_they_are_granted, POOL, .talks = true,
     .env = {FITTING, "PRELOAD=", "SIM_EAGER=1"}) {
  const size_t bytes = 128 * MIB;
  start();
  CUdeviceptr kept = allocate(bytes);
  OK(sim_paint(NULL, kept, bytes, 1, 0));
  CUstream stream = new_stream();
  CUdeviceptr freed = allocate_on(bytes, stream);
  OK(sim_paint(stream, freed, bytes, 2, 0));
  OK(cuCtxSynchronize());
  OK(sim_parked(new_stream(), 0, 0, 1));
  OK(cuMemFreeAsync(freed, stream));
  OK(cuStreamSynchronize(stream));
  EVENTUALLY(((void)gpushim_trim(0), !sim_is_mapped(freed)));
  (void)decoys_arm(true);
  EQUAL(allocate_on(bytes, stream), freed);
  AT_LEAST(decoys_arm(false), 1);
  sim_open(1);
  expect_bytes(kept, bytes, 1, NULL);
}

/* The test itself: without the search, the same program would go wrong. */
CASE(a_disguised_pointer_leads_to_one, POOL, .talks = true,
     .env = {FITTING, "PRELOAD=", "SIM_EAGER=1", "SIM_LENIENT=1"}) {
  start();
  CUdeviceptr block = allocate(64 * MIB);
  CUdeviceptr table = allocate(KIB);
  OK(sim_paint(NULL, block, 64 * MIB, 1, 0));
  OK(cuMemsetD32(table + 4, (uint32_t)block, 1));
  OK(cuMemsetD32(table + 8, (uint32_t)(block >> 32), 1));
  sim_work work = {SIM_CHECK, table + 4, 64 * MIB, .value = 1, .hops = 1};
  OK(sim_launch(NULL, work));
  OK(cuCtxSynchronize());
  (void)decoys_arm(true);
  CUresult result = CUDA_SUCCESS;
  EVENTUALLY(((void)sim_launch(NULL, work), result = cuCtxSynchronize()) != CUDA_SUCCESS);
  EQUAL(result, CUDA_ERROR_ASSERT);
}
