// The runtime's own allocators. Under the preload these calls are gpushim's.
#include "bench/calls.h"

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

// Only the wait that cudaFree owes its caller, around one block: no allocator can be faster.
struct WaitAlone : Allocator {
  ~WaitAlone() override { OK(cudaFree(only)); }
  void *allocate(size_t bytes, cudaStream_t) override {
    if (!only) OK(cudaMalloc(&only, bytes));
    return only;
  }
  void free(void *, size_t, cudaStream_t) override { TIMED(cudaDeviceSynchronize()); }
  void *only = nullptr;
};

const AllocatorKind<WaitAlone> wait_alone("wait");
const AllocatorKind<Plain> plain("plain");
const AllocatorKind<Ordered> ordered("ordered");
const AllocatorKind<Tuned> tuned("tuned");

} // namespace
