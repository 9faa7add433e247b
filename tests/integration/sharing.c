/* What other libraries and processes learn about a block: pointer queries, IPC and peer access. */
#include "tests/support/harness/program.h"

#include <stdio.h>

static void expect_range(CUdeviceptr block, size_t bytes) {
  const CUdeviceptr probes[] = {block, block + bytes / 2, block + bytes - 1};
  for (size_t i = 0; i < COUNT(probes); i++) {
    CUdeviceptr base = 0;
    size_t size = 0;
    OK(cuMemGetAddressRange(&base, &size, probes[i]));
    EQUAL(base, block);
    EQUAL(size, bytes);
    EQUAL(pointer_attribute(probes[i], CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), block);
    EQUAL(pointer_attribute(probes[i], CU_POINTER_ATTRIBUTE_RANGE_SIZE), bytes);
    EQUAL(pointer_attribute(probes[i], CU_POINTER_ATTRIBUTE_DEVICE_POINTER), probes[i]);
  }
}

static void expect_unknown(CUdeviceptr address) {
  CUpointer_attribute type = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned value = 1;
  REFUSED(cuMemGetAddressRange(NULL, &(size_t){0}, address), NOT_FOUND);
  REFUSED(cuPointerGetAttribute(&value, type, address), INVALID_VALUE);
  OK(cuPointerGetAttributes(1, &type, (void *[]){&value}, address));
  EQUAL(value, 0);
}

CASE(ranges_describe_the_block, ALWAYS, BOTH_STORES) {
  static const size_t sizes[] = {5100,           5000,          4 * MIB - 1,
                                 4 * MIB - 5000, 300 * MIB + 1, 299 * MIB + 1};
  start();
  for (size_t i = 0; i < COUNT(sizes); i++) {
    CUdeviceptr block = take(sizes[i], NULL);
    expect_range(block, sizes[i]);
    expect_unknown(block + sizes[i]);
    give(block, NULL);
    expect_unknown(block);
  }
}

CASE(sharing_attributes_agree_with_each_other, ALWAYS, BOTH_STORES) {
  CUipcMemHandle exported;
  CUmemGenericAllocationHandle pages = 0;
  CUcontext context = start();
  give(take(4 * MIB, NULL), NULL);
  CUdeviceptr block = take(4 * MIB, NULL);
  bool ordered = in_arena();
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_CONTEXT), ordered ? 0 : (uintptr_t)context);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE),
        ordered ? (uintptr_t)default_pool(0) : 0);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), !ordered);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0);
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_IS_MANAGED), 0);
  REFUSED(cuMemRetainAllocationHandle(&pages, (void *)(uintptr_t)block), INVALID_VALUE);
  EQUAL(cuIpcGetMemHandle(&exported, block), ordered ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CASE(every_allocation_has_a_new_buffer_id, ALWAYS) {
  uint64_t ids[40];
  start();
  for (size_t i = 0; i < COUNT(ids); i++) {
    CUdeviceptr block = allocate_at(HERE, i % 2, MIB, NULL);
    ids[i] = pointer_attribute(block, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    EQUAL(pointer_attribute(block + MIB - 1, CU_POINTER_ATTRIBUTE_BUFFER_ID), ids[i]);
    for (size_t earlier = 0; earlier < i; earlier++) EXPECT(ids[earlier] != ids[i]);
    OK(i % 2 ? cuMemFreeAsync(block, NULL) : cuMemFree(block));
  }
}

CASE(synchronous_copies_are_set_for_one_block, ALWAYS, BOTH_STORES) {
  start();
  CUdeviceptr block = take(KIB, NULL);
  CUdeviceptr neighbour = take(KIB, NULL);
  OK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
  EQUAL(pointer_attribute(neighbour, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 0);
  give(block, NULL);
  EQUAL(pointer_attribute(take(KIB, NULL), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 0);
}

CASE(the_programs_own_pages_are_described_by_the_driver, ALWAYS) {
  CUdeviceptr range = 0;
  CUmemGenericAllocationHandle page = 0;
  CUmemGenericAllocationHandle retained = 0;
  CUmemAllocationProp properties = device_pages();
  start();
  allocate_on(MIB, NULL);
  OK(cuMemAddressReserve(&range, 2 * MIB, 0, 0, 0));
  OK(cuMemCreate(&page, 2 * MIB, &properties, 0));
  OK(cuMemMap(range, 2 * MIB, 0, page, 0));
  OK(cuMemRetainAllocationHandle(&retained, (void *)(uintptr_t)range));
  EQUAL(retained, page);
  EQUAL(pointer_attribute(range, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), 0);
  REFUSED(cuMemFree(range + 8), INVALID_VALUE);
}

CASE(import_a_block, HELPER) {
  CUipcMemHandle handle;
  CUdeviceptr block = 0;
  FILE *file = fopen("handle", "rb");
  EXPECT(file && fread(&handle, sizeof handle, 1, file) == 1);
  fclose(file);
  start();
  OK(cuIpcOpenMemHandle(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  use(block, 4 * MIB, NULL);
  REFUSED(cuMemFree(block), INVALID_VALUE);
  OK(cuIpcCloseMemHandle(block));
}

CASE(an_exported_block_is_really_freed, ALWAYS, .env = {"GPUSHIM_IDLE=never"}) {
  CUipcMemHandle handle;
  start();
  OK(cuMemFree(allocate(4 * MIB)));
  CUdeviceptr block = allocate(4 * MIB);
  OK(cuIpcGetMemHandle(&handle, block + 512));
  FILE *file = fopen("handle", "wb");
  EXPECT(file && fwrite(&handle, sizeof handle, 1, file) == 1);
  fclose(file);
  EQUAL(run_bare_helper("import_a_block"), 0);
  EQUAL(run_helper("import_a_block"), 0);
  OK(cuMemFree(block));
  EQUAL(sim_count_objects().blocks, 0);
}

CASE(a_free_waits_for_a_peer_that_uses_the_block, ALWAYS, .env = {"SIM_DEVICES=2"},
     .each = {"GRANT=before", "GRANT=after"}) {
  CUcontext owner = start();
  CUdeviceptr block = setting_is("GRANT", "after") ? allocate(4 * MIB) : 0;
  use_device(1);
  CUstream peer = new_stream();
  OK(cuCtxEnablePeerAccess(owner, 0));
  start();
  if (!block) block = allocate(4 * MIB);
  OK(sim_timed(peer, block, MIB, 30));
  use(block, 4 * MIB, peer);
  OK(cuMemFree(block));
  EQUAL(sim_pending(peer), 0);
  use(allocate(4 * MIB), 4 * MIB, NULL);
}

CASE(a_pool_grants_access_to_old_and_new_blocks, ALWAYS, .env = {"SIM_DEVICES=2"}) {
  CUmemAccessDesc grant = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1},
                           CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  use_device(1);
  CUstream peer = new_stream();
  start();
  CUdeviceptr before = allocate_on(100 * MIB, NULL);
  OK(cuMemFreeAsync(allocate_on(KIB, NULL), NULL));
  OK(cuMemPoolSetAccess(default_pool(0), &grant, 1));
  OK(cuMemPoolGetAccess(&flags, default_pool(0), &grant.location));
  EQUAL(flags, grant.flags);
  CUdeviceptr reused = allocate_on(KIB, NULL);
  CUdeviceptr after = allocate_on(GIB, NULL);
  OK(cuCtxSynchronize());
  use(before, 100 * MIB, peer);
  use(reused, KIB, peer);
  use(after, GIB, peer);
  OK(cuMemFreeAsync(before, peer));
  use(allocate_on(100 * MIB, NULL), 100 * MIB, NULL);
  OK(cuStreamSynchronize(peer));
  OK(cuCtxSynchronize());
}
