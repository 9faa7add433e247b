/* Edge and wrong input gets the driver's code and changes nothing. */
#include "tests/support/harness/program.h"

CASE(size_zero, ALWAYS) {
  CUdeviceptr block = 1;
  start();
  REFUSED(cuMemAlloc(&block, 0), INVALID_VALUE);
  OK(cuMemAllocAsync(&block, 0, NULL));
  EQUAL(block, 0);
  block = 1;
  OK(cuMemAllocFromPoolAsync(&block, 0, default_pool(0), NULL));
  EQUAL(block, 0);
  EQUAL(taken_from(0), 0);
}

CASE(odd_sizes_do_not_overlap, ALWAYS, BOTH_STORES) {
  static const size_t sizes[] = {1,       3,   511,     512,         513,         4097,
                                 MIB - 1, MIB, MIB + 1, 2 * MIB - 1, 2 * MIB + 1, 32 * MIB + 1,
                                 GIB + 7};
  CUdeviceptr blocks[COUNT(sizes)];
  start();
  for (int round = 0; round < 2; round++) {
    for (size_t i = 0; i < COUNT(sizes); i++) {
      blocks[i] = take(sizes[i], NULL);
      OK(cuMemsetD8(blocks[i], (unsigned char)i, sizes[i]));
    }
    for (size_t i = 0; i < COUNT(sizes); i++) expect_bytes(blocks[i], sizes[i], (uint8_t)i, NULL);
    for (size_t i = 0; i < COUNT(sizes); i++) give(blocks[i], NULL);
  }
}

CASE(huge_sizes_do_not_wrap, ALWAYS, .talks = true, BOTH_STORES) {
  static const size_t sizes[] = {SIZE_MAX,
                                 SIZE_MAX - 1,
                                 SIZE_MAX - 511,
                                 SIZE_MAX - 2 * MIB + 1,
                                 SIZE_MAX - 32 * MIB,
                                 SIZE_MAX / 2 + 1,
                                 (size_t)1 << 48,
                                 CARD + 1};
  CUdeviceptr block = 0;
  size_t pitch = 0;
  start();
  give(take(512, NULL), NULL);
  for (size_t i = 0; i < COUNT(sizes); i++)
    REFUSED(try_take(&block, sizes[i], NULL), OUT_OF_MEMORY);
  REFUSED(cuMemAllocPitch(&block, &pitch, (size_t)1 << 32, ((size_t)1 << 32) + 1, 4),
          OUT_OF_MEMORY);
  OK(cuCtxSynchronize());
  EQUAL(reported_free(), CARD);
}

CASE(null_out_pointers, ALWAYS, BOTH_STORES) {
  CUdeviceptr block = 0;
  size_t bytes = 0;
  start();
  give(take(MIB, NULL), NULL);
  OK(cuCtxSynchronize());
  REFUSED(try_take(NULL, MIB, NULL), INVALID_VALUE);
  REFUSED(cuMemAllocAsync(NULL, 0, NULL), INVALID_VALUE);
  REFUSED(cuMemAllocFromPoolAsync(NULL, MIB, default_pool(0), NULL), INVALID_VALUE);
  REFUSED(cuMemAllocFromPoolAsync(&block, MIB, NULL, NULL), INVALID_VALUE);
  REFUSED(cuMemAllocPitch(&block, NULL, 512, 2048, 4), INVALID_VALUE);
  REFUSED(cuMemPoolGetAttribute(default_pool(0), CU_MEMPOOL_ATTR_USED_MEM_CURRENT, NULL),
          INVALID_VALUE);
  REFUSED(cuMemPoolSetAttribute(default_pool(0), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NULL),
          INVALID_VALUE);
  OK(cuMemGetInfo(NULL, &bytes));
  OK(cuMemGetInfo(&bytes, NULL));
  EQUAL(bytes, CARD);
  block = take(MIB, NULL);
  OK(cuMemGetAddressRange(NULL, NULL, block));
  REFUSED(cuPointerGetAttribute(NULL, CU_POINTER_ATTRIBUTE_RANGE_SIZE, block), INVALID_VALUE);
  REFUSED(cuPointerSetAttribute(NULL, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block), INVALID_VALUE);
}

static void expect_refused_frees(CUdeviceptr address) {
  REFUSED(cuMemFree(address), INVALID_VALUE);
  REFUSED(cuMemFreeAsync(address, NULL), INVALID_VALUE);
}

CASE(null_interior_and_foreign_frees, ALWAYS, BOTH_STORES) {
  int on_host = 0;
  start();
  CUdeviceptr block = take(4 * MIB, NULL);
  OK(sim_paint(NULL, block, 4 * MIB, 5, 0));
  OK(cuMemFree(0));
  OK(cuMemFreeAsync(0, NULL));
  expect_refused_frees(block + 1);
  expect_refused_frees(block + 512);
  expect_refused_frees(block + 2 * MIB);
  expect_refused_frees(block + 4 * MIB);
  expect_refused_frees((uintptr_t)&on_host);
  expect_refused_frees(UINT64_MAX);
  use(take(4 * MIB, NULL), 4 * MIB, NULL);
  expect_bytes(block, 4 * MIB, 5, NULL);
  give(block, NULL);
}

CASE(double_frees, ALWAYS, BOTH_STORES) {
  start();
  CUdeviceptr block = take(4 * MIB, NULL);
  OK(cuMemFree(block));
  expect_refused_frees(block);
  block = take(4 * MIB, NULL);
  OK(sim_parked(NULL, block, MIB, GATE));
  OK(cuMemFreeAsync(block, NULL));
  expect_refused_frees(block);
  sim_open(GATE);
  OK(cuCtxSynchronize());
  expect_refused_frees(block);
  CUdeviceptr first = take(4 * MIB, NULL);
  EXPECT(take(4 * MIB, NULL) != first);
}

CASE(managed_memory_is_the_drivers, ALWAYS) {
  CUdeviceptr managed = 0;
  start();
  OK(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
  REFUSED(cuMemFreeAsync(managed, NULL), INVALID_VALUE);
  OK(cuMemFree(managed));
  EQUAL(sim_count_objects().blocks, 0);
}

CASE(a_destroyed_stream, ALWAYS, .env = {"SIM_LENIENT=1"}, BOTH_STORES) {
  CUdeviceptr other = 0;
  start();
  /* A library with streams of its own has made them by now, and cannot get the same handle. */
  give(take(MIB, NULL), NULL);
  CUstream stream = new_stream();
  CUdeviceptr block = take(MIB, stream);
  OK(cuStreamDestroy(stream));
  REFUSED(cuMemAllocAsync(&other, MIB, stream), INVALID_HANDLE);
  REFUSED(cuMemFreeAsync(block, stream), INVALID_HANDLE);
  use(block, MIB, NULL);
  give(block, NULL);
}

CASE(a_destroyed_pool, ALWAYS) {
  CUdeviceptr block = 0;
  uint64_t value = 0;
  start();
  CUmemoryPool pool = new_pool(CU_MEM_HANDLE_TYPE_NONE, 0);
  OK(cuMemAllocFromPoolAsync(&block, MIB, pool, NULL));
  OK(cuMemFreeAsync(block, NULL));
  OK(cuMemPoolDestroy(pool));
  REFUSED(cuMemAllocFromPoolAsync(&block, MIB, pool, NULL), INVALID_VALUE);
  REFUSED(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &value), INVALID_VALUE);
  REFUSED(cuMemPoolTrimTo(pool, 0), INVALID_VALUE);
  REFUSED(cuMemPoolDestroy(pool), INVALID_VALUE);
  REFUSED(cuMemPoolDestroy(default_pool(0)), INVALID_VALUE);
  use(allocate_on(MIB, NULL), MIB, NULL);
}

CASE(before_the_driver_starts, ALWAYS, BOTH_STORES) {
  CUdeviceptr block = 0;
  size_t bytes = 0;
  REFUSED(try_take(&block, MIB, NULL), NOT_INITIALIZED);
  REFUSED(try_give(4096, NULL), NOT_INITIALIZED);
  REFUSED(cuMemGetInfo(&bytes, &bytes), NOT_INITIALIZED);
  EQUAL(sim_calls("cuInit"), 0);
  start();
  give(take(MIB, NULL), NULL);
  if (running(POOLING)) EXPECT(sim_count_objects().blocks + sim_count_objects().mappings > 0);
}

CASE(with_no_context, ALWAYS, BOTH_STORES) {
  CUdeviceptr other = 0;
  size_t bytes = 0;
  start();
  CUdeviceptr block = take(MIB, NULL);
  give(take(MIB, NULL), NULL);
  OK(cuCtxSetCurrent(NULL));
  REFUSED(try_take(&other, MIB, NULL), INVALID_CONTEXT);
  REFUSED(cuMemFreeAsync(block, NULL), INVALID_CONTEXT);
  REFUSED(cuMemGetInfo(&bytes, &bytes), INVALID_CONTEXT);
  REFUSED(cuMemGetAddressRange(&other, &bytes, block), INVALID_CONTEXT);
  OK(cuMemFree(block));
}

CASE(after_a_sticky_fault, ALWAYS, BOTH_STORES) {
  CUdeviceptr other = 0;
  size_t bytes = 0;
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = take(MIB, stream);
  CUdeviceptr plain = allocate(MIB);
  give(take(MIB, stream), stream);
  OK(sim_fault(stream));
  REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS);
  REFUSED(try_take(&other, MIB, stream), ILLEGAL_ADDRESS);
  REFUSED(cuMemFreeAsync(block, stream), ILLEGAL_ADDRESS);
  REFUSED(cuMemFree(plain), ILLEGAL_ADDRESS);
  REFUSED(cuMemFree(plain), ILLEGAL_ADDRESS);
  REFUSED(cuMemGetInfo(&bytes, &bytes), ILLEGAL_ADDRESS);
}

static void allocate_in_callback(void *result) {
  CUdeviceptr block = 0;
  *(CUresult *)result = try_take(&block, MIB, NULL);
}

CASE(inside_a_host_function, ALWAYS, BOTH_STORES) {
  CUresult result = CUDA_SUCCESS;
  start();
  give(take(MIB, NULL), NULL);
  OK(cuLaunchHostFunc(NULL, allocate_in_callback, &result));
  OK(cuCtxSynchronize());
  REFUSED(result, NOT_PERMITTED);
}

CASE(running_out_loses_no_byte, ALWAYS, .talks = true, BOTH_STORES) {
  const size_t bytes = 96 * MIB;
  CUdeviceptr blocks[CARD / (96 * MIB) + 1];
  size_t first_count = 0;
  start();
  for (int round = 0; round < 3; round++) {
    size_t count = 0;
    for (; try_take(&blocks[count], bytes, NULL) == CUDA_SUCCESS; count++) {
      EXPECT(count + 1 < COUNT(blocks));
      OK(sim_paint(NULL, blocks[count], bytes, (uint8_t)count, 0));
    }
    if (!round) first_count = count;
    EQUAL(count, first_count);
    AT_LEAST(count, COUNT(blocks) - 3);
    for (size_t i = 0; i < count; i++) expect_bytes(blocks[i], bytes, (uint8_t)i, NULL);
    for (size_t i = 0; i < count; i++) give(blocks[i], NULL);
    OK(cuCtxSynchronize());
    EQUAL(reported_free(), CARD);
  }
  use(allocate(CARD), CARD, NULL);
}
