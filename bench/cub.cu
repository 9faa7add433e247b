// CUB's caching allocator, with a bin for every power of two and no limit. As it comes, it caches
// nothing over 2 MiB.
#include "bench/calls.h"

#include <cub/util_allocator.cuh>

namespace {

struct Cub : Allocator {
  void *allocate(size_t bytes, cudaStream_t stream) override {
    void *block = nullptr;
    TIMED(cache.DeviceAllocate(&block, bytes, stream));
    return block;
  }
  void free(void *block, size_t, cudaStream_t) override { TIMED(cache.DeviceFree(block)); }
  cub::CachingDeviceAllocator cache{2, 8, 30};
};

const AllocatorKind<Cub> kind("cub");

} // namespace
