/* PyTorch's allocator for scenes.py, with a profiler attached. */
#define PYTORCH_C10_DRIVER_API_SUPPORTED /* as in its build */
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#if __has_include(<c10/cuda/PeerToPeerAccess.h>)
#include <c10/cuda/PeerToPeerAccess.h>
using c10::CachingAllocator::setAllocatorSettings;
#else
#define BEFORE_2_10
using c10::cuda::CUDACachingAllocator::setAllocatorSettings;
#endif

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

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
  cudaFree(nullptr);
  caching::init(1);
#ifndef BEFORE_2_10
  c10::cuda::detail::init_p2p_access_cache(1);
#endif
  c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, profiler);
}

/* Null for an OutOfMemoryError, which is caught as PyTorch's Python module catches it. */
void *allocator_take(size_t bytes) {
  try {
    return caching::raw_alloc(bytes);
  } catch (const std::exception &error) {
    if (dynamic_cast<const c10::OutOfMemoryError *>(&error)) return nullptr;
    throw;
  }
}

/* As a convolution chooses its workspace: the size of the first that can be had. */
size_t allocator_try_workspaces(size_t bytes) {
  for (;; bytes /= 2) {
    try {
      caching::raw_delete(caching::raw_alloc(bytes));
      return bytes;
    } catch (const std::bad_alloc &) {
      return 0;
    } catch (const c10::OutOfMemoryError &) {
    }
  }
}

void allocator_give(void *tensor) { caching::raw_delete(tensor); }
void *PyCapsule_GetPointer(void *capsule, const char *name);
void allocator_give_capsule(void *capsule) {
  allocator_give(PyCapsule_GetPointer(capsule, nullptr));
}

/* As torch.multiprocessing sends a tensor. The result is the handle's length. */
size_t allocator_share(void *tensor, char *handle, ptrdiff_t *offset) {
  auto shared = caching::shareIpcHandle(tensor);
  *offset = shared.offset;
  return shared.handle.copy(handle, shared.handle.size());
}

/* It lets go of the one before. */
void *allocator_receive(const char *handle, size_t length) {
  static std::shared_ptr<void> received;
  received = nullptr;
  if (length) received = caching::getIpcDevPtr(std::string(handle, length));
  return received.get();
}

/* As a container's profile does, for this thread. */
bool deny_system_call(unsigned number, unsigned error) {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  sock_fprog filter = {std::size(rules), rules};
  return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
         !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

void allocator_empty() { caching::emptyCache(); }
int64_t allocator_allocated() { return caching::getDeviceStats(0).allocated_bytes[0].current; }
int64_t allocator_retries() { return caching::getDeviceStats(0).num_alloc_retries; }
int64_t allocator_profiled() { return profiler->sum; }
void allocator_set(const char *settings) { setAllocatorSettings(settings); }

const char *allocator_settings() {
  static std::string text;
  text = caching::snapshot().config_metadata.last_allocator_settings;
  return text.c_str();
}

/* What cudnn.benchmark asks. */
size_t allocator_largest_workspace() {
  size_t bytes = 0;
  caching::cacheInfo(0, &bytes);
  return bytes;
}

size_t allocator_max_split() { return caching::CUDAAllocatorConfig::max_split_size(); }
bool allocator_expands() { return caching::CUDAAllocatorConfig::expandable_segments(); }

/* An extension's own request, which does not go through PyTorch. */
bool extension_take(size_t bytes) {
  void *block = nullptr;
  return cudaMalloc(&block, bytes) == cudaSuccess;
}
}
