// Allocations reach the library however the runtime is linked. In a new process the driver's blocks
// read as zero, so poison in a block shows that the library handed it out.
#include "tests/gpu/kernels.h"

namespace {

constexpr size_t BYTES = 4 * MiB;

void check_poisoned(void *block, const char *call) {
  uint32_t word = 0;
  OK(cudaMemcpy(&word, block, sizeof word, cudaMemcpyDeviceToHost));
  CHECK(word != 0, "%s went past the library", call);
  HOLDS(block, BYTES, word, nullptr);
}

} // namespace

CASE(every_allocation_call_is_caught, "needs_library shared per_thread GPUSHIM_FILL=poison") {
  void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, nullptr), *pooled = nullptr;
  OK(cudaMallocFromPoolAsync(&pooled, BYTES, default_pool(), nullptr));
  CUdeviceptr driver_plain = 0, driver_ordered = 0;
  OK(cuMemAlloc(&driver_plain, BYTES));
  OK(cuMemAllocAsync(&driver_ordered, BYTES, nullptr));
  check_poisoned(plain, "cudaMalloc");
  check_poisoned(ordered, "cudaMallocAsync");
  check_poisoned(pooled, "cudaMallocFromPoolAsync");
  check_poisoned(pointer(driver_plain), "cuMemAlloc");
  check_poisoned(pointer(driver_ordered), "cuMemAllocAsync");

  // The driver would refuse the library's stream-ordered blocks.
  for (void *block : {plain, ordered}) OK(cudaFreeAsync(block, nullptr));
  OK(cudaFree(pooled));
  OK(cuMemFree(driver_plain));
  OK(cuMemFreeAsync(driver_ordered, nullptr));
  OK(cudaDeviceSynchronize());
}
