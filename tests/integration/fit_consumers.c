/* Under GPUSHIM_MODE=fit: all else that takes memory, old drivers, and several cards. */
#include "locations.h"
#include "tests/support/guests/vendor.h"
#include "tests/support/harness/away.h"
#include "tests/support/harness/segment.h"

#define SMALL_CARD "GPUSHIM_MODE=fit", "SIM_MEMORY=512M", "SIM_EAGER=1"
/* Those of drivers 580, 550 and 535. The last shows no kernel's arguments. */
#define NEW_DRIVER "SIM_PARAMETERS=1"
#define DRIVER_550 "SIM_DRIVER_VERSION=12040"
#define DRIVER_535 "SIM_DRIVER_VERSION=12020"
#define FROM(library, function) AS(function, from_guest(GUEST_FOLDER "/" library, #function))

static void *from_guest(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW);
  EXPECT(library);
  return dlsym(library, name);
}

enum { BLOCKS = 10 };

static void overfill(CUdeviceptr blocks[BLOCKS]) {
  for (size_t i = 0; i < BLOCKS; i++) blocks[i] = marked_block();
}

static void expect_marks(const CUdeviceptr blocks[BLOCKS]) {
  for (size_t i = 0; i < BLOCKS; i++) expect_bytes(blocks[i], BLOCK, MARK, NULL);
}

static void take_what_cannot_move(void) {
  CUarray array = NULL;
  CUmodule module = NULL;
  CUdeviceptr block = 0;
  CUDA_ARRAY_DESCRIPTOR shape = {8192, 8192, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  OK(cuArrayCreate(&array, &shape));
  OK(cuModuleLoadData(&module, SIM_IMAGE "64M"));
  OK(FROM("libnccl.so", vendor_allocate)(&block, BLOCK));
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 1);
  OK(cuMemAllocManaged(&block, BLOCK, CU_MEM_ATTACH_GLOBAL));
  AT_LEAST(sim_free_bytes(0), BLOCK);
}

CASE(arrays_modules_nccl_and_managed_memory_get_room_from_pages_that_leave, POOL,
     .env = {SMALL_CARD, NEW_DRIVER}, .talks = true,
     .each = {"GPUSHIM_PAGING=auto", "GPUSHIM_PAGING=mapped", DRIVER_550, DRIVER_535}) {
  CUdeviceptr blocks[BLOCKS];
  start();
  overfill(blocks);
  take_what_cannot_move();
  expect_marks(blocks);
}

CASE(an_old_driver_pauses_only_once_every_stream_is_done, POOL,
     .env = {SMALL_CARD, DRIVER_535, "GPUSHIM_DRAIN_TIMEOUT=200ms"}, .talks = true) {
  CUdeviceptr blocks[BLOCKS];
  CUmodule module = NULL;
  start();
  overfill(blocks);
  OK(sim_parked(new_stream(), blocks[0], BLOCK, GATE));
  REFUSED(cuModuleLoadData(&module, SIM_IMAGE "64M"), OUT_OF_MEMORY);
  sim_open(GATE);
  EVENTUALLY(cuModuleLoadData(&module, SIM_IMAGE "64M") == CUDA_SUCCESS);
  expect_marks(blocks);
}

CASE(where_nothing_can_move_blocks_are_served_as_under_spill, POOL, .env = {SMALL_CARD, NEW_DRIVER},
     .talks = true) {
  CUdeviceptr blocks[BLOCKS];
  CUdeviceptr buffer = 0;
  EXPECT(dlopen(GUEST_FOLDER "/libnvcuvid.so", RTLD_NOW));
  start();
  overfill(blocks);
  EQUAL(pointer_attribute(blocks[0], CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 1);
  OK(FROM("libnccl.so", vendor_allocate)(&buffer, BLOCK));
  expect_marks(blocks);
}

CASE(pitched_blocks_have_the_drivers_pitch_and_outgrow_the_card, BARE | POOL,
     .env = {SMALL_CARD, NEW_DRIVER}, .talks = true) {
  CUdeviceptr block = 0;
  size_t pitch = 0;
  start();
  REFUSED(cuMemAllocPitch(&block, &pitch, 4096, 4096, 3), INVALID_VALUE);
  OK(cuMemAllocPitch(&block, &pitch, 8000, 8192, 4));
  EQUAL(pitch, 8192);
  RESCUED(cuMemAllocPitch(&block, &pitch, 8000, 10 * BLOCK / pitch, 4));
  use(block, 10 * BLOCK, NULL);
  OK(cuMemFree(block));
}

CASE(a_block_that_is_born_away_is_filled, POOL, .env = {PAGING, "GPUSHIM_FILL=zero"},
     .talks = true) {
  CUdeviceptr blocks[BLOCKS];
  start();
  for (size_t i = 0; i < BLOCKS; i++) blocks[i] = allocate(BLOCK);
  for (size_t i = 0; i < BLOCKS; i++) expect_bytes(blocks[i], BLOCK, 0, NULL);
}

static void register_memory(CUdeviceptr address) {
  if (setting_is("BY", "cufile"))
    OK(FROM("libcufile.so", vendor_register)(address));
  else if (setting_is("BY", "efa"))
    OK(FROM("libfabric.so", vendor_register)(address));
  else
    (void)cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

CASE(no_part_of_a_registered_tensor_or_block_moves, POOL, .env = {PAGING}, .talks = true,
     .each = {"BY=cufile", "BY=efa", "BY=flag"}) {
  struct segment segment = {0};
  start();
  CUdeviceptr registered[] = {block_away(), tensor_begin(&segment, 0, BLOCK)};
  CUdeviceptr other = tensor_begin(&segment, BLOCK, BLOCK);
  for (size_t i = 0; i < COUNT(registered); i++) register_memory(registered[i]);
  send_away(other);
  for (int round = 0; round < 8; round++) {
    crowd_once();
    for (size_t at = 0; at < BLOCK; at += SLOT_BYTES)
      EXPECT(is_on_card(registered[0] + at) && is_on_card(registered[1] + at));
  }
}

CASE(blocks_are_copied_between_cards_without_peer_access, BARE | POOL,
     .env = {FITTING, "SIM_EAGER=1", "SIM_DEVICES=2", "SIM_NO_PEERS=1"}) {
  start();
  CUdeviceptr from = marked_block();
  CUdeviceptr small = allocate(MIB);
  use_device(1);
  CUdeviceptr to[] = {allocate(BLOCK), allocate(BLOCK), allocate(BLOCK)};
  OK(cuMemcpy(to[0], from, BLOCK));
  OK(cuMemcpyDtoDAsync(to[1], from, BLOCK, NULL));
  OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                 .srcDevice = from,
                                 .srcPitch = 2 * MIB,
                                 .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                 .dstDevice = to[2],
                                 .dstPitch = MIB,
                                 .dstY = 1,
                                 .WidthInBytes = MIB,
                                 .Height = 4}));
  OK(cuMemcpyAsync(small, to[0], MIB, NULL));
  expect_bytes(to[0], BLOCK, MARK, NULL);
  expect_bytes(to[1], BLOCK, MARK, NULL);
  expect_bytes(to[2] + MIB, 4 * MIB, MARK, NULL);
  start();
  expect_bytes(small, MIB, MARK, NULL);
}

/* The kernel on the first card ends only after those on the second have been launched. */
CASE(one_thread_drives_nccl_on_two_cards, POOL, .env = {SMALL_CARD, NEW_DRIVER, "SIM_DEVICES=2"},
     .talks = true, .each = {"GPUSHIM_PAGING=auto", "GPUSHIM_PAGING=mapped"}) {
  CUdeviceptr blocks[BLOCKS];
  __typeof__(&vendor_launch) launch = FROM("libnccl.so", vendor_launch);
  use_device(1);
  overfill(blocks);
  start();
  OK(launch((sim_work){.address = allocate(BLOCK), .bytes = BLOCK, .gate = GATE}));
  use_device(1);
  for (size_t i = 0; i < 4 * BLOCKS; i++) {
    uint64_t before = now_ms();
    OK(launch(checking(blocks[i / 4], 0)));
    AT_MOST(now_ms() - before, 500);
  }
  sim_open(GATE);
  OK(cuCtxSynchronize());
}
