// RMM's pool, from the librmm package.
#include "bench/calls.h"

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

namespace {

template <size_t INITIAL_BYTES> struct Rmm : Allocator {
  static constexpr size_t ALIGNMENT = 256;
  void *allocate(size_t bytes, cudaStream_t stream) override {
    return pool.allocate(cuda::stream_ref(stream), bytes, ALIGNMENT);
  }
  void free(void *block, size_t bytes, cudaStream_t stream) override {
    pool.deallocate(cuda::stream_ref(stream), block, bytes, ALIGNMENT);
  }
  rmm::mr::cuda_memory_resource upstream;
  rmm::mr::pool_memory_resource pool{upstream, INITIAL_BYTES};
};

const AllocatorKind<Rmm<4 * GiB>> primed("rmm");
const AllocatorKind<Rmm<0>> empty("empty_rmm");

} // namespace
