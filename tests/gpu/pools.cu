// Programs with pools of their own, and programs that read a pool's accounts.
#include "tests/gpu/kernels.h"

#include <unistd.h>

namespace {

constexpr size_t BYTES = 64 * MiB;

cudaMemPool_t new_pool(const cudaMemPoolProps &properties) {
  cudaMemPool_t pool = nullptr;
  OK(cudaMemPoolCreate(&pool, &properties));
  return pool;
}

void check_pool_of(void *block, cudaMemPool_t pool) {
  CUmemoryPool named = nullptr;
  OK(cuPointerGetAttribute(&named, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address(block)));
  CHECK(named == pool, "the block names pool %p, not %p", (void *)named, (void *)pool);
}

} // namespace

#define POOL_HAS(pool, attribute, relation, bytes)                                                 \
  CHECK(pool_bytes(pool, cudaMemPoolAttr##attribute) relation(bytes), "it is %zu",                 \
        size_t{pool_bytes(pool, cudaMemPoolAttr##attribute)})

CASE(pool_accounts_follow_the_blocks, "") {
  cudaStream_t stream = new_stream();
  for (cudaMemPool_t pool : {default_pool(), new_pool(device_pool_properties())}) {
    uint64_t keep_all = UINT64_MAX, zero = 0;
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    void *blocks[2] = {};
    for (void *&block : blocks) OK(cudaMallocFromPoolAsync(&block, BYTES, pool, stream));
    check_pool_of(blocks[0], pool);
    POOL_HAS(pool, UsedMemCurrent, ==, 2 * BYTES);
    POOL_HAS(pool, ReservedMemCurrent, >=, 2 * BYTES);
    for (void *block : blocks) OK(cudaFreeAsync(block, stream));
    OK(cudaStreamSynchronize(stream));
    POOL_HAS(pool, UsedMemCurrent, ==, 0);
    POOL_HAS(pool, UsedMemHigh, ==, 2 * BYTES);
    POOL_HAS(pool, ReservedMemHigh, >=, 2 * BYTES);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &zero));
    POOL_HAS(pool, UsedMemHigh, ==, 0);
    OK(cudaMemPoolTrimTo(pool, 0));
    POOL_HAS(pool, ReservedMemCurrent, ==, 0);
  }
}

CASE(a_current_pool_is_destroyed_while_in_use, "") {
  cudaStream_t stream = new_stream();
  cudaMemPool_t pool = new_pool(device_pool_properties());
  OK(cudaDeviceSetMemPool(0, pool));
  void *block = ORDERED(BYTES, stream);
  check_pool_of(block, pool);
  fill(block, BYTES, 1, stream);
  OK(cudaMemPoolDestroy(pool));
  void *later = ORDERED(BYTES, stream);
  check_pool_of(later, default_pool());
  fill(later, BYTES, 2, stream);
  HOLDS(block, BYTES, 1, stream);
  OK(cudaFreeAsync(block, stream));
  HOLDS(later, BYTES, 2, stream);
}

CASE(a_capped_pool_keeps_its_cap, "logs") {
#if CUDA_VERSION >= 12020
  cudaStream_t stream = new_stream();
  cudaMemPoolProps properties = device_pool_properties();
  properties.maxSize = 2 * BYTES;
  cudaMemPool_t pool = new_pool(properties);
  void *block = nullptr;
  OK(cudaMallocFromPoolAsync(&block, BYTES, pool, stream));
  RETURNS(cudaErrorMemoryAllocation, cudaMallocFromPoolAsync(&block, GiB, pool, stream));
  OK(cudaDeviceSetMemPool(0, pool));
  RETURNS(cudaErrorMemoryAllocation, cudaMallocAsync(&block, GiB, stream));
#else
  skip("capped pools need CUDA 12.2");
#endif
}

CASE(a_shareable_pool_exports_its_blocks, "") {
  int types = 0;
  OK(cudaDeviceGetAttribute(&types, cudaDevAttrMemoryPoolSupportedHandleTypes, 0));
  if (!(types & cudaMemHandleTypePosixFileDescriptor)) skip("the device has no shareable pools");
  cudaStream_t stream = new_stream();
  cudaMemPoolProps properties = device_pool_properties();
  properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
  cudaMemPool_t pool = new_pool(properties);
  int descriptor = -1;
  OK(cudaMemPoolExportToShareableHandle(&descriptor, pool, properties.handleTypes, 0));
  void *named = nullptr;
  OK(cudaMallocFromPoolAsync(&named, BYTES, pool, stream));
  OK(cudaDeviceSetMemPool(0, pool));
  for (void *block : {named, ORDERED(BYTES, stream)}) {
    cudaMemPoolPtrExportData exported = {};
    OK(cudaMemPoolExportPointer(&exported, block));
    OK(cudaFreeAsync(block, stream));
  }
  OK(cudaStreamSynchronize(stream));
  close(descriptor);
}
