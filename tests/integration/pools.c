/* Programs with pools of their own. */
#include "tests/support/harness/program.h"

static CUdeviceptr allocate_from(CUmemoryPool pool, size_t bytes) {
  CUdeviceptr block = 0;
  OK(cuMemAllocFromPoolAsync(&block, bytes, pool, NULL));
  use(block, bytes, NULL);
  return block;
}

static CUmemoryPool chosen_pool(void) {
  if (setting_is("POOL", "on the host")) {
    CUmemoryPool pool = NULL;
    /* CU_MEM_LOCATION_TYPE_HOST_NUMA, which the CUDA 12.0 headers lack. */
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = (CUmemLocationType)3}};
    OK(cuMemPoolCreate(&pool, &properties));
    return pool;
  }
  return new_pool(setting_is("POOL", "shareable") ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                  : CU_MEM_HANDLE_TYPE_NONE,
                  setting_is("POOL", "capped") ? 256 * MIB : 0);
}

#define EVERY_POOL .each = {"POOL=plain", "POOL=capped", "POOL=shareable"}

static size_t blocks_with_the_driver(void) {
  return running(POOLING) && setting_is("POOL", "plain") ? 0 : 1;
}

CASE(only_plain_pools_use_the_arena, ALWAYS, EVERY_POOL) {
  start();
  CUmemoryPool pool = chosen_pool();
  CUdeviceptr block = allocate_from(pool, 4 * MIB);
  EQUAL(sim_count_objects().pool_blocks, blocks_with_the_driver());
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), (uintptr_t)pool);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 4 * MIB);
  EQUAL(pool_attribute(default_pool(0), CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
  OK(cuMemFreeAsync(block, NULL));
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
}

CASE(a_pool_on_the_host_stays_with_the_driver, ALWAYS, .env = {"POOL=on the host"}) {
  CUdeviceptr block = 0;
  start();
  OK(cuMemAllocFromPoolAsync(&block, 4 * MIB, chosen_pool(), NULL));
  EQUAL(taken_from(0), 0);
  AT_LEAST(sim_host_bytes(), 4 * MIB);
  OK(cuMemFreeAsync(block, NULL));
}

CASE(the_current_pool_serves, ALWAYS, EVERY_POOL) {
  start();
  OK(cuMemFreeAsync(allocate_on(MIB, NULL), NULL));
  CUmemoryPool pool = chosen_pool();
  OK(cuDeviceSetMemPool(0, pool));
  EQUAL(pointer_attribute(allocate_on(MIB, NULL), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE),
        (uintptr_t)pool);
  EQUAL(sim_count_objects().pool_blocks, blocks_with_the_driver());
  OK(cuMemPoolDestroy(pool));
  EQUAL(pointer_attribute(allocate_on(MIB, NULL), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE),
        (uintptr_t)default_pool(0));
}

CASE(a_cap_is_kept, ALWAYS, .env = {"POOL=capped", "SIM_EAGER=1"}, .talks = true) {
  CUdeviceptr block = 0;
  start();
  CUmemoryPool pool = chosen_pool();
  allocate_from(pool, 200 * MIB);
  REFUSED(cuMemAllocFromPoolAsync(&block, 200 * MIB, pool, NULL), OUT_OF_MEMORY);
  OK(cuDeviceSetMemPool(0, pool));
  REFUSED(cuMemAllocAsync(&block, 200 * MIB, NULL), OUT_OF_MEMORY);
}

CASE(a_pool_is_destroyed_while_in_use, ALWAYS, .env = {"GPUSHIM_IDLE=20ms"}, EVERY_POOL) {
  start();
  CUmemoryPool pool = chosen_pool();
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
  CUdeviceptr live = allocate_from(pool, 64 * MIB);
  OK(sim_paint(NULL, live, 64 * MIB, 8, 0));
  OK(cuMemFreeAsync(allocate_from(pool, 64 * MIB), NULL));
  OK(cuMemPoolDestroy(pool));
  CUmemoryPool next = chosen_pool();
  CUdeviceptr other = allocate_from(next, 32 * MIB);
  expect_bytes(live, 64 * MIB, 8, NULL);
  EQUAL(pointer_attribute(live, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), (uintptr_t)pool);
  OK(cuMemFreeAsync(live, NULL));
  EQUAL(pool_attribute(next, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 32 * MIB);
  OK(cuMemFreeAsync(other, NULL));
  OK(cuCtxSynchronize());
  EVENTUALLY(taken_from(0) == 0);
}

CASE(settings_read_back, ALWAYS, EVERY_POOL) {
  start();
  CUmemoryPool pool = chosen_pool();
  allocate_from(pool, MIB);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC), 1);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 5 * GIB);
  set_pool_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 0);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 5 * GIB);
  EQUAL(pool_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC), 0);
}
