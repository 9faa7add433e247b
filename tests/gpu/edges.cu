// Edge and wrong input gets the driver's code and changes nothing.
#include "tests/gpu/kernels.h"

#include <thread>

CASE(edge_sizes, "logs") {
  cudaStream_t stream = new_stream();
  CUdeviceptr block = 1;
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(&block, 0));
  block = 1;
  OK(cuMemAllocAsync(&block, 0, stream));
  CHECK(block == 0, "size 0 gave %#llx", block);
  RETURNS(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&block, SIZE_MAX));
  RETURNS(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&block, SIZE_MAX, stream));
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(nullptr, MiB));
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemAllocAsync(nullptr, MiB, stream));

  for (size_t bytes : {size_t{1}, size_t{511}, size_t{513}, MiB + 1, 2 * MiB - 1, 32 * MiB + 3})
    for (void *odd : {PLAIN(bytes), ORDERED(bytes, stream)}) {
      CHECK(address(odd) % 512 == 0, "%zu bytes are at %p", bytes, odd);
      OK(cudaMemsetAsync(odd, 0x11, bytes, stream));
      HOLDS(odd, bytes, 0x11111111, stream);
      OK(cudaFree(odd));
    }
}

CASE(wrong_frees_change_nothing, "logs") {
  cudaStream_t stream = new_stream();
  int on_the_host = 0;
  OK(cudaFree(nullptr));
  OK(cudaFreeAsync(nullptr, stream));
  RETURNS(cudaErrorInvalidValue, cudaFree(&on_the_host));
  for (void *block : {PLAIN(4 * MiB), ORDERED(4 * MiB, stream)}) {
    fill(block, 4 * MiB, 3, stream);
    RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemFree(address(block) + 512));
    RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(address(block) + 512, stream));
    HOLDS(block, 4 * MiB, 3, stream);
    OK(cudaFree(block));
    RETURNS(cudaErrorInvalidValue, cudaFree(block));
  }
  void *first = PLAIN(4 * MiB), *second = PLAIN(4 * MiB);
  CHECK(first != second, "a block that was freed twice is handed out twice");
}

CASE(allocation_needs_a_context, "") {
  OK(cudaFree(PLAIN(MiB)));
  std::thread([] {
    CUdeviceptr block = 0;
    RETURNS(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&block, MiB));
    RETURNS(CUDA_ERROR_INVALID_CONTEXT, cuMemAllocAsync(&block, MiB, nullptr));
  }).join();
}

// Alone, so that the fault cannot disturb another case.
CASE(a_fault_is_reported_by_free_and_stays, "alone") {
  cudaStream_t stream = new_stream();
  void *plain = PLAIN(MiB), *ordered = ORDERED(MiB, stream), *block = nullptr;
  OK(cudaFree(PLAIN(MiB)));
  OK(cudaFreeAsync(ORDERED(MiB, stream), stream));
  delay(50, stream);
  fault(stream);
  RETURNS(cudaErrorIllegalAddress, cudaFree(plain));
  RETURNS(cudaErrorIllegalAddress, cudaMalloc(&block, MiB));
  RETURNS(cudaErrorIllegalAddress, cudaMallocAsync(&block, MiB, stream));
  RETURNS(cudaErrorIllegalAddress, cudaFreeAsync(ordered, stream));
  RETURNS(cudaErrorIllegalAddress, cudaDeviceSynchronize());
}
