/* PyTorch's allocator for scenes.py, with a profiler attached. */
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>
#include <c10/util/ThreadLocalDebugInfo.h>

namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*answer)(DeviceIndex));
}

namespace caching = c10::cuda::CUDACachingAllocator;

namespace {

struct Profiler : c10::MemoryReportingInfoBase {
  int64_t sum = 0;
  void reportMemoryUsage(void *, int64_t bytes, size_t, size_t, c10::Device) override {
    sum += bytes;
  }
  bool memoryProfilingEnabled() const override { return true; }
};

const auto profiler = std::make_shared<Profiler>();

} // namespace

extern "C" {

/* Does what libtorch_cuda would. */
void allocator_start() {
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  caching::init(1);
  c10::cuda::detail::init_p2p_access_cache(1);
  c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, profiler);
}

/* Null for an OutOfMemoryError. */
void *allocator_take(size_t bytes) {
  try {
    return caching::raw_alloc(bytes);
  } catch (const c10::OutOfMemoryError &) {
    return nullptr;
  }
}

void allocator_give(void *tensor) { caching::raw_delete(tensor); }
void *PyCapsule_GetPointer(void *capsule, const char *name);
void allocator_give_capsule(void *capsule) {
  allocator_give(PyCapsule_GetPointer(capsule, nullptr));
}
void allocator_empty() { caching::emptyCache(); }
int64_t allocator_allocated() { return caching::getDeviceStats(0).allocated_bytes[0].current; }
int64_t allocator_profiled() { return profiler->sum; }
void allocator_set(const char *settings) { c10::CachingAllocator::setAllocatorSettings(settings); }
bool allocator_unlocks() { return caching::CUDAAllocatorConfig::release_lock_on_cudamalloc(); }

/* An extension's own request, which does not go through PyTorch. */
bool extension_take(size_t bytes) {
  void *block = nullptr;
  return cudaMalloc(&block, bytes) == cudaSuccess;
}
}
