// Thrust allocates and frees a temporary in each algorithm. With the plain allocator these are the
// calls that it makes by default.
#include "bench/calls.h"

#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

namespace {

struct Temporaries {
  using value_type = char;
  char *allocate(std::ptrdiff_t bytes) {
    return static_cast<char *>(allocator.allocate(size_t(bytes), stream));
  }
  void deallocate(char *block, size_t bytes) { allocator.free(block, bytes, stream); }
  Allocator &allocator;
  cudaStream_t stream;
};

// The sums of sorted numbers wrap around, which shuffles the input of the next sort.
struct SortScanReduce : Loop {
  SortScanReduce(Allocator &from, size_t count) : Loop(from, count) {
    fill(numbers, size * sizeof *numbers, 1, stream, 0x9e3779b1);
  }
  ~SortScanReduce() override { allocator.free(numbers, size * sizeof *numbers, stream); }
  void repeat(size_t count) override {
    Temporaries temporaries = {allocator, stream};
    auto policy = thrust::cuda::par(temporaries).on(stream);
    while (count--) {
      thrust::sort(policy, numbers, numbers + size);
      thrust::inclusive_scan(policy, numbers, numbers + size, numbers);
      sum = thrust::reduce(policy, numbers, numbers + size);
    }
  }
  uint32_t *numbers = static_cast<uint32_t *>(allocator.allocate(size * sizeof *numbers, stream));
  uint32_t sum = 0;
};

const WorkKind<SortScanReduce> kind("thrust");

} // namespace
