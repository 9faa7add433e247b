/* Live blocks change their pages. A driver that refuses every mapping from then on cannot be made
 * to put one back, so here it fails only once. */
#include "tests/stress/faults/sweep.h"
#include "tests/support/harness/segment.h"

/* The longest on a card of this size. */
#define PAGE (16 * MIB)

SCENARIO(compacting, POOL, ("SIM_MEMORY=1G", "DRIVER_FAILS=once"),
         .each = {"ROOM=card", "ROOM=host"}) {
  size_t room = setting_is("ROOM", "card") ? PAGE / 2 : 0;
  struct block *survivors[2];
  struct block *gaps[2];
  start();
  CUstream stream = new_stream();
  shelter(true);
  plain(reported_free() - PAGE - room, stream);
  free_ordered(ordered(PAGE, NULL, stream), stream);
  for (size_t i = 0; i < COUNT(gaps); i++) {
    survivors[i] = ordered(PAGE / 4, NULL, stream);
    gaps[i] = ordered(PAGE / 4, NULL, stream);
  }
  for (size_t i = 0; i < COUNT(gaps); i++) free_ordered(gaps[i], stream);
  OK(cuStreamSynchronize(stream));
  shelter(false);

  plain(room + PAGE / 2, stream);
  if (!has_failed()) EQUAL(sim_calls("cuMemcpyDtoDAsync"), room ? 2 : 4);
  for (size_t i = 0; i < COUNT(survivors); i++) verify(survivors[i], stream);
}

/* Two blocks of three quarters of the limit each. A mapped one must be long to have many pages. */
#define IN_THE_ARENA (FITTING, "GPUSHIM_LIMIT=16M", "DRIVER_FAILS=once")
#define MAPPED (FITTING, "GPUSHIM_LIMIT=128M", "DRIVER_FAILS=once", "KIND=mapped")
#define BOTH_CALLS .each = {"KIND=plain", "KIND=ordered"}
#define LIMIT (setting_is("KIND", "mapped") ? 128 * MIB : 16 * MIB)
#define SWAPPED (LIMIT / 4 * 3)
enum { STRIPES = 3, PASSES = 4 };

static CUdeviceptr take_of_kind(CUstream stream) {
  CUdeviceptr address = 0;
  if (!setting_is("KIND", "mapped")) {
    STEP(setting_is("KIND", "plain") ? cuMemAlloc(&address, SWAPPED)
                                     : cuMemAllocAsync(&address, SWAPPED, stream));
    return address;
  }
  CUmemAllocationProp properties = device_pages();
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  STEP(cuMemCreate(&handle, SWAPPED, &properties, 0));
  spare();
  OK(cuMemAddressReserve(&address, SWAPPED, 0, 0, 0));
  OK(cuMemMap(address, SWAPPED, 0, handle, 0));
  OK(cuMemRelease(handle));
  OK(cuMemSetAccess(address, SWAPPED, &access, 1));
  return address;
}

/* Each page gets a value of its own. */
static void launch_stripes(sim_action action, CUdeviceptr block, uint8_t value, CUstream stream) {
  for (size_t at = 0; at < SWAPPED; at += SWAPPED / STRIPES) {
    sim_work work = {
        .action = action, .address = block + at, .bytes = SWAPPED / STRIPES, .value = value++};
    STEP(sim_launch(stream, work));
  }
}

static void check_and_free(CUdeviceptr block, uint8_t value, CUstream stream) {
  shelter(true);
  launch_stripes(SIM_CHECK, block, value, stream);
  OK(cuStreamSynchronize(stream));
  if (setting_is("KIND", "mapped")) {
    OK(cuMemUnmap(block, SWAPPED));
    OK(cuMemAddressFree(block, SWAPPED));
  } else {
    OK(cuMemFree(block));
  }
  shelter(false);
}

static bool has_host_page(CUdeviceptr block) {
  bool found = false;
  for (size_t at = 0; at < SWAPPED; at += 2 * MIB) found |= sim_is_on_host(block + at);
  return found;
}

static CUdeviceptr oldest_block(CUstream stream) {
  CUdeviceptr block = 0;
  WITHOUT_FAILURES(launch_stripes(SIM_PAINT, block = take_of_kind(stream), 10, stream));
  return block;
}

/* The first swap makes its host pages, and the second finds them spare. */
static void swap(void) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr old = oldest_block(stream);
  CUdeviceptr fresh = take_of_kind(stream);
  launch_stripes(SIM_PAINT, fresh, 20, stream);
  if (!has_failed()) EXPECT(has_host_page(old) && !has_host_page(fresh));
  for (int pass = 0; pass < PASSES; pass++) launch_stripes(SIM_CHECK, old, 10, stream);
  if (!has_failed()) EXPECT(has_host_page(fresh) && !has_host_page(old));
  if (!has_failed()) AT_MOST(taken_from(0), LIMIT);
  check_and_free(fresh, 20, stream);
  check_and_free(old, 10, stream);
}

static void evict_and_fetch(void) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr old = oldest_block(stream);
  CUdeviceptr pitched = 0;
  size_t pitch = 0;
  step_begin();
  /* A failed eviction puts the next one off, so the call may stay refused for a while. */
  bool is_refused = step_failed(HERE, "cuMemAllocPitch",
                                cuMemAllocPitch(&pitched, &pitch, MIB, LIMIT / 8 * 5 / MIB, 4));
  if (!has_failed()) EXPECT(has_host_page(old));
  if (!is_refused) STEP(cuMemFree(pitched));
  for (int pass = 0; pass < PASSES; pass++) launch_stripes(SIM_CHECK, old, 10, stream);
  if (!has_failed()) EXPECT(!has_host_page(old));
  check_and_free(old, 10, stream);
}

/* Two tensors take turns on the card, and are then needed together. */
SCENARIO(taking_turns, POOL, (FITTING, "GPUSHIM_LIMIT=160M", "DRIVER_FAILS=once"), ONCE) {
  const size_t bytes = 4 * SEGMENT_PAGE;
  static struct segment segment;
  start();
  CUstream stream = new_stream();
  WITHOUT_FAILURES(tensor_begin(&segment, 0, MIB); segment_map(&segment, SEGMENT_PAGE, 2 * bytes));
  for (uint8_t turn = 0; turn < 4; turn++) {
    size_t offset = SEGMENT_PAGE + turn % 2 * bytes;
    sim_work work = {SIM_PAINT, segment.base + offset, bytes, .value = turn};
    step_begin();
    tensor_begin(&segment, offset, bytes);
    if (!has_failed() && turn < 3) EXPECT(!sim_is_on_host(work.address));
    shelter(true);
    OK(sim_launch(stream, work));
    if (turn < 2) tensor_end(&segment, offset, bytes);
    for (int i = 0; i < 2; i++) OK(sim_kernel(stream, segment.base, MIB));
    shelter(false);
  }
  shelter(true);
  for (uint8_t i = 0; i < 2; i++)
    OK(sim_check(stream, segment.base + SEGMENT_PAGE + i * bytes, bytes, 2 + i, 0));
  segment_unmap(&segment, 0, SEGMENT_PAGE + 2 * bytes);
  OK(cuMemAddressFree(segment.base, SEGMENT_PAGES * SEGMENT_PAGE));
  shelter(false);
}

SCENARIO(swapping, POOL, IN_THE_ARENA, BOTH_CALLS) { swap(); }
SCENARIO(swapping_mapped_pages, POOL, MAPPED, ONCE) { swap(); }
SCENARIO(evicting, POOL, IN_THE_ARENA, BOTH_CALLS) { evict_and_fetch(); }
SCENARIO(evicting_mapped_pages, POOL, MAPPED, ONCE) { evict_and_fetch(); }
