// RMM's pool, from the librmm package.
#include "bench/calls.h"

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

namespace {

struct Rmm : Allocator {
  static constexpr size_t ALIGNMENT = 256;
  void *allocate(size_t bytes, cudaStream_t stream) override {
    return pool.allocate(cuda::stream_ref(stream), bytes, ALIGNMENT);
  }
  void free(void *block, size_t bytes, cudaStream_t stream) override {
    pool.deallocate(cuda::stream_ref(stream), block, bytes, ALIGNMENT);
  }
  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource pool{upstream, 4 * GiB};
};

const AllocatorKind<Rmm> kind("rmm");

} // namespace
