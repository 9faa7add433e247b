/* Live blocks change their pages. A driver that refuses every mapping from then on cannot be made
 * to put one back before a pause ends, so where there are pauses it fails only once. */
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
#define IN_THE_ARENA (FITTING, "GPUSHIM_LIMIT=16M")
#define MAPPED (FITTING, "GPUSHIM_LIMIT=128M", "KIND=mapped")
#define IN_PAUSES (FITTING, "GPUSHIM_LIMIT=16M", "GPUSHIM_PAGING=mapped", "DRIVER_FAILS=once")
#define LIMIT (setting_is("KIND", "mapped") ? 128 * MIB : 16 * MIB)
#define SWAPPED (LIMIT / 4 * 3)
/* Mappings that lie side by side would count as one block. */
#define RESERVED (SWAPPED + 2 * MIB)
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
  OK(cuMemAddressReserve(&address, RESERVED, 0, 0, 0));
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
    OK(cuMemAddressFree(block, RESERVED));
  } else {
    OK(cuMemFree(block));
  }
  shelter(false);
}

static bool has_left(CUdeviceptr block) { return bytes_on_card(block, SWAPPED) < SWAPPED; }

static CUdeviceptr oldest_block(CUstream stream) {
  CUdeviceptr block = 0;
  WITHOUT_FAILURES(launch_stripes(SIM_PAINT, block = take_of_kind(stream), 10, stream));
  return block;
}

/* The first swap takes host memory, and the second finds some spare. */
static void swap(void) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr old = oldest_block(stream);
  CUdeviceptr fresh = take_of_kind(stream);
  for (int pass = 0; pass < PASSES; pass++) launch_stripes(SIM_PAINT, fresh, 20, stream);
  if (!has_failed()) EXPECT(has_left(old) && !has_left(fresh));
  for (int pass = 0; pass < PASSES; pass++) launch_stripes(SIM_CHECK, old, 10, stream);
  if (!has_failed()) EXPECT(has_left(fresh) && !has_left(old));
  if (!has_failed()) AT_MOST(taken_from(0), LIMIT);
  check_and_free(fresh, 20, stream);
  check_and_free(old, 10, stream);
}

static void evict_and_fetch(void) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr old = oldest_block(stream);
  CUarray array = NULL;
  CUDA_ARRAY_DESCRIPTOR shape = {KIB, LIMIT / 8 * 5 / KIB, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  step_begin();
  /* A failed eviction puts the next one off, so the call may stay refused for a while. */
  bool is_refused = step_failed(HERE, "cuArrayCreate", cuArrayCreate(&array, &shape));
  if (!has_failed()) EXPECT(has_left(old));
  if (!is_refused) STEP(cuArrayDestroy(array));
  for (int pass = 0; pass < PASSES; pass++) launch_stripes(SIM_CHECK, old, 10, stream);
  if (!has_failed()) EXPECT(!has_left(old));
  check_and_free(old, 10, stream);
}

/* The first tensor's pages lose their frames without a copy, and the second one's are copied. */
SCENARIO(paging_tensors, POOL, (FITTING, "GPUSHIM_LIMIT=96M"), ONCE) {
  const size_t bytes = 2 * SEGMENT_PAGE;
  static struct segment segment;
  start();
  CUstream stream = new_stream();
  WITHOUT_FAILURES(segment_map(&segment, 0, 3 * bytes));
  for (uint8_t i = 0; i < 3; i++) {
    expose();
    segment_report(&segment, i * bytes, (int64_t)bytes);
    STEP(sim_paint(stream, segment.base + i * bytes, bytes, i, 0));
    if (!i) tensor_end(&segment, 0, bytes);
  }
  for (uint8_t i = 1; i < 3; i++) STEP(sim_check(stream, segment.base + i * bytes, bytes, i, 0));
  shelter(true);
  segment_unmap(&segment, 0, 3 * bytes);
  OK(cuMemAddressFree(segment.base, SEGMENT_PAGES * SEGMENT_PAGE));
  shelter(false);
}

/* The first block is found only through a table, and so the second cannot have its frames. */
SCENARIO(searching, POOL, IN_THE_ARENA, .each = {"KIND=plain"}) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr old = oldest_block(stream);
  CUdeviceptr table = 0;
  STEP(cuMemAlloc(&table, KIB));
  STEP(sim_store(stream, table, old));
  CUdeviceptr fresh = take_of_kind(stream);
  launch_stripes(SIM_PAINT, fresh, 20, stream);
  STEP(sim_launch(stream, (sim_work){SIM_CHECK, table, SWAPPED / STRIPES, 10, .hops = 1}));
  WITHOUT_FAILURES(OK(cuMemFree(table)));
  check_and_free(fresh, 20, stream);
  check_and_free(old, 10, stream);
}

SCENARIO(swapping, POOL, IN_THE_ARENA, .each = {"KIND=plain"}) { swap(); }
SCENARIO(swapping_in_pauses, POOL, IN_PAUSES, .each = {"KIND=ordered"}) { swap(); }
SCENARIO(evicting, POOL, IN_THE_ARENA, .each = {"KIND=ordered"}) { evict_and_fetch(); }
SCENARIO(evicting_mapped_pages, POOL, MAPPED, ONCE) { evict_and_fetch(); }
