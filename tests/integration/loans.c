/* Movable memory in other processes: it comes to the card, stays while it is borrowed, and moves
 * again afterwards. */
#include "tests/support/harness/away.h"
#include "tests/support/harness/counters.h"

#include <stdio.h>
#include <unistd.h>

/* The simulated driver keeps exported memory in the host's, so the blocks are short. */
#define LENT (6 * MIB + 512)
#define EACH_WAY                                                                                   \
  .env = {PAGING}, .talks = true, .each = {"GPUSHIM_PAGING=auto", "GPUSHIM_PAGING=mapped"}
enum { ANSWER = 9, NOBODY = 65534 };

static void save(CUipcMemHandle handle) {
  FILE *file = fopen("handle", "wb");
  EXPECT(file && fwrite(&handle, sizeof handle, 1, file) == 1);
  fclose(file);
}

static CUipcMemHandle saved(void) {
  CUipcMemHandle handle;
  FILE *file = fopen("handle", "rb");
  EXPECT(file && fread(&handle, sizeof handle, 1, file) == 1);
  fclose(file);
  return handle;
}

static void signal_that(const char *name) {
  FILE *file = fopen(name, "w");
  EXPECT(file && fclose(file) == 0);
}

static void await(const char *name) { EVENTUALLY(access(name, F_OK) == 0); }

static CUresult open_handle(CUdeviceptr *block, CUipcMemHandle handle) {
  return cuIpcOpenMemHandle(block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

/* Pages that are read in place stay there on a card whose kernels take no time, so an array helps.
 */
static void crowd_hard(void) {
  CUarray array = NULL;
  crowd_once();
  OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){8192, 16384, CU_AD_FORMAT_UNSIGNED_INT8, 1}));
  OK(cuArrayDestroy(array));
}

static void send_off(CUdeviceptr address) { EVENTUALLY((crowd_hard(), !is_on_card(address))); }

/* It starts amid a page. */
static CUdeviceptr exported_block(size_t bytes) {
  CUipcMemHandle handle;
  (void)allocate(5 * MIB);
  CUdeviceptr block = allocate(bytes);
  OK(sim_paint(NULL, block, bytes, MARK, 0));
  OK(cuCtxSynchronize());
  OK(cuIpcGetMemHandle(&handle, block + 512));
  save(handle);
  return block;
}

static CUdeviceptr borrow(void) {
  CUdeviceptr block = 0;
  start();
  OK(open_handle(&block, saved()));
  expect_bytes(block, LENT, MARK, NULL);
  return block;
}

CASE(answer_in_a_block, HELPER) {
  CUdeviceptr block = borrow();
  CUdeviceptr again = 0;
  size_t bytes = 0;
  OK(cuMemGetAddressRange(&again, &bytes, block + LENT - 1));
  EXPECT(again == block && bytes == LENT);
  OK(open_handle(&again, saved()));
  EQUAL(again, block);
  REFUSED(cuIpcCloseMemHandle(block + 512), INVALID_VALUE);
  OK(cuIpcCloseMemHandle(block));
  OK(sim_paint(NULL, block, LENT, ANSWER, 0));
  OK(cuIpcCloseMemHandle(block));
  REFUSED(cuIpcCloseMemHandle(block), INVALID_VALUE);
  EQUAL(sim_count_objects().handles + sim_count_objects().mappings, 0);
}

CASE(a_block_comes_back_to_be_shared_and_then_moves_again, POOL, EACH_WAY) {
  start();
  CUdeviceptr block = exported_block(LENT);
  send_off(block);
  EQUAL(run_helper("answer_in_a_block"), 0);
  send_off(block);
  expect_bytes(block, LENT, ANSWER, NULL);
}

CASE(keep_a_block, HELPER) {
  CUdeviceptr block = borrow();
  signal_that("borrowed");
  await("done");
  expect_bytes(block, LENT, MARK, NULL);
  if (setting_is("END", "exit")) return;
  OK(cuDevicePrimaryCtxReset(0));
  await("moved");
}

static pid_t start_keeper(void) {
  pid_t child = fork();
  if (!child) exec_helper("keep_a_block");
  await("borrowed");
  return child;
}

CASE(a_block_stays_until_its_borrower_or_that_context_ends, POOL, .env = {PAGING}, .talks = true,
     .each = {"END=exit", "END=reset"}) {
  start();
  CUdeviceptr block = exported_block(LENT);
  pid_t keeper = start_keeper();
  for (int round = 0; round < 8; round++) {
    crowd_hard();
    EXPECT(is_on_card(block) && is_on_card(block + LENT - 1));
  }
  signal_that("done");
  send_off(block);
  signal_that("moved");
  EQUAL(wait_for(keeper), 0);
}

CASE(be_refused, HELPER) {
  CUdeviceptr block = 0;
  start();
  REFUSED(open_handle(&block, saved()), INVALID_VALUE);
}

CASE(a_freed_block_keeps_its_contents_for_its_borrower, POOL, .env = {PAGING, "END=exit"},
     .says = "the exporter has freed that memory") {
  start();
  CUdeviceptr block = exported_block(LENT);
  pid_t keeper = start_keeper();
  uint64_t live = counters().live;
  OK(cuMemFree(block));
  REFUSED(cuMemFree(block), INVALID_VALUE);
  EQUAL(run_helper("be_refused"), 0);
  CUdeviceptr next = allocate(LENT);
  use(next, LENT, NULL);
  OK(cuMemFree(next));
  signal_that("done");
  EQUAL(wait_for(keeper), 0);
  EVENTUALLY(counters().live == live - LENT);
}

CASE(a_handle_does_not_open_the_next_block_at_its_address, POOL, .env = {PAGING},
     .says = "the exporter has freed that memory") {
  CUipcMemHandle handle;
  start();
  CUdeviceptr block = exported_block(LENT);
  OK(cuMemFree(block));
  EQUAL(allocate(LENT), block);
  OK(cuIpcGetMemHandle(&handle, block));
  EQUAL(run_helper("be_refused"), 0);
}

CASE(export_and_end, HELPER) {
  start();
  (void)exported_block(LENT);
}

CASE(a_handle_ends_with_its_process, POOL, .env = {PAGING}, .says = "the exporter has ended") {
  EQUAL(run_helper("export_and_end"), 0);
  EQUAL(run_helper("be_refused"), 0);
}

CASE(damage_each_byte, HELPER) {
  CUdeviceptr block = 0;
  start();
  for (size_t i = 0; i < sizeof(CUipcMemHandle); i++) {
    CUipcMemHandle handle = saved();
    handle.reserved[i] ^= 1;
    REFUSED(open_handle(&block, handle), INVALID_VALUE);
  }
}

CASE(a_handle_is_refused_if_damaged_or_without_gpushim_or_at_home, POOL, .env = {PAGING},
     .says = "the handle is damaged") {
  CUipcMemHandle handle;
  start();
  CUdeviceptr block = exported_block(LENT);
  EQUAL(run_helper("damage_each_byte"), 0);
  EQUAL(run_bare_helper("be_refused"), 0);
  REFUSED(open_handle(&block, saved()), INVALID_CONTEXT);
  REFUSED(cuIpcGetMemHandle(&handle, allocate_on(LENT, NULL)), INVALID_VALUE);
}

CASE(be_refused_as_another_user, HELPER) {
  CUdeviceptr block = 0;
  CUipcMemHandle handle = saved();
  start();
  EXPECT(seteuid(NOBODY) == 0);
  REFUSED(open_handle(&block, handle), INVALID_VALUE);
  EXPECT(seteuid(0) == 0);
}

CASE(a_handle_gives_another_user_nothing, POOL, .env = {PAGING},
     .says = "the handle belongs to another user") {
  if (geteuid()) skip("only root can run a process as another user");
  start();
  (void)exported_block(LENT);
  EQUAL(run_helper("be_refused_as_another_user"), 0);
  EQUAL(sim_calls("cuMemExportToShareableHandle"), 0);
}

CASE(find_no_room, HELPER) {
  CUdeviceptr block = 0;
  start();
  REFUSED(open_handle(&block, saved()), MAP_FAILED);
}

CASE(a_block_that_is_larger_than_the_card_is_refused, POOL, .env = {PAGING},
     .says = "the exporter has no room left") {
  start();
  CUdeviceptr block = exported_block(384 * MIB);
  EQUAL(run_helper("find_no_room"), 0);
  expect_bytes(block, 384 * MIB, MARK, NULL);
}

/* Memory from cuMemCreate */

/* More than half of the limit, so that it cannot be on the card twice. */
#define LONG (160 * MIB)

static CUdeviceptr map(CUmemGenericAllocationHandle handle) {
  CUdeviceptr address = 0;
  CUmemAccessDesc access = {device_pages().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  OK(cuMemAddressReserve(&address, LONG, 0, 0, 0));
  OK(cuMemMap(address, LONG, 0, handle, 0));
  OK(cuMemSetAccess(address, LONG, &access, 1));
  return address;
}

static CUmemGenericAllocationHandle create_long(CUmemAllocationHandleType types) {
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties = device_pages();
  properties.requestedHandleTypes = types;
  OK(cuMemCreate(&handle, LONG, &properties, 0));
  return handle;
}

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
enum { INHERITED = 100 };

CASE(answer_in_a_page, HELPER) {
  CUmemGenericAllocationHandle handle = 0;
  start();
  OK(cuMemImportFromShareableHandle(&handle, (void *)INHERITED, DESCRIPTOR));
  CUdeviceptr address = map(handle);
  expect_bytes(address + LONG - MIB, MIB, MARK, NULL);
  OK(sim_paint(NULL, address, MIB, ANSWER, 0));
  OK(cuCtxSynchronize());
}

static void export_to_children(CUmemGenericAllocationHandle handle) {
  int descriptor = -1;
  OK(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0));
  EQUAL(dup2(descriptor, INHERITED), INHERITED);
}

CASE(a_long_allocation_is_exported_with_its_contents_and_addresses, POOL, EACH_WAY) {
  start();
  CUmemGenericAllocationHandle handle = create_long(DESCRIPTOR);
  CUdeviceptr addresses[] = {map(handle), map(handle)};
  OK(sim_paint(NULL, addresses[0] + LONG - MIB, MIB, MARK, 0));
  send_off(addresses[0]);
  export_to_children(handle);
  EQUAL(run_bare_helper("answer_in_a_page"), 0);
  crowd_once();
  OK(cuMemRelease(handle));
  for (size_t i = 0; i < COUNT(addresses); i++) {
    expect_bytes(addresses[i], MIB, ANSWER, NULL);
    OK(cuMemUnmap(addresses[i], LONG));
  }
  EQUAL(counters().live, 2 * CROWD_BLOCK);
}

CASE(a_long_allocation_is_exported_before_it_is_mapped, POOL, EACH_WAY) {
  start();
  CUmemGenericAllocationHandle handle = create_long(DESCRIPTOR);
  export_to_children(handle);
  CUdeviceptr address = map(handle);
  OK(sim_paint(NULL, address + LONG - MIB, MIB, MARK, 0));
  OK(cuCtxSynchronize());
  EQUAL(run_bare_helper("answer_in_a_page"), 0);
  expect_bytes(address, MIB, ANSWER, NULL);
}

CASE(only_the_handle_types_that_were_asked_for_are_offered, BARE | POOL, .env = {PAGING}) {
  int descriptor = -1;
  start();
  CUmemGenericAllocationHandle handle = create_long(CU_MEM_HANDLE_TYPE_NONE);
  REFUSED(cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0), INVALID_VALUE);
  CUdeviceptr address = map(handle);
  EQUAL(pointer_attribute(address, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0);
  EQUAL(pointer_attribute(allocate(LENT), CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0);
  REFUSED(cuMemUnmap(address, 32 * MIB), INVALID_VALUE);
}
