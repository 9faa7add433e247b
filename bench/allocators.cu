// The runtime's own allocators. Under the preload these calls are gpushim's.
#include "bench/calls.h"

#include <utility>

namespace {

struct Plain : Allocator {
  void *allocate(size_t bytes, cudaStream_t) override {
    void *block = nullptr;
    TIMED(cudaMalloc(&block, bytes));
    return block;
  }
  void free(void *block, size_t, cudaStream_t) override { TIMED(cudaFree(block)); }
};

struct Ordered : Allocator {
  void *allocate(size_t bytes, cudaStream_t stream) override {
    void *block = nullptr;
    TIMED(cudaMallocAsync(&block, bytes, stream));
    return block;
  }
  void free(void *block, size_t, cudaStream_t stream) override {
    TIMED(cudaFreeAsync(block, stream));
  }
};

// A pool of its own, so that the default pool keeps its default threshold.
struct Tuned : Ordered {
  Tuned() {
    cudaMemPoolProps properties = device_pool_properties();
    uint64_t keep_all = UINT64_MAX;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  }
  ~Tuned() override {
    OK(cudaDeviceSynchronize());
    OK(cudaMemPoolDestroy(pool));
  }
  void *allocate(size_t bytes, cudaStream_t stream) override {
    void *block = nullptr;
    TIMED(cudaMallocFromPoolAsync(&block, bytes, pool, stream));
    return block;
  }
  cudaMemPool_t pool = nullptr;
};

// Only the wait that cudaFree owes its caller, around a few blocks that recur: no allocator that
// waits can be faster. For one thread.
struct WaitAlone : Allocator {
  ~WaitAlone() override {
    for (Block &block : blocks) OK(cudaFree(block.start));
  }
  void *allocate(size_t bytes, cudaStream_t) override {
    for (Block &block : blocks)
      if (block.bytes == bytes && !std::exchange(block.live, true)) return block.start;
    return blocks.emplace_back(Block{PLAIN(bytes), bytes, true}).start;
  }
  void free(void *start, size_t, cudaStream_t) override {
    TIMED(cudaDeviceSynchronize());
    for (Block &block : blocks) block.live &= block.start != start;
  }
  struct Block {
    void *start;
    size_t bytes;
    bool live;
  };
  std::vector<Block> blocks;
};

const AllocatorKind<WaitAlone> wait_alone("wait");
const AllocatorKind<Plain> plain("plain");
const AllocatorKind<Ordered> ordered("ordered");
const AllocatorKind<Tuned> tuned("tuned");

} // namespace
