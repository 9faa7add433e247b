// Other contexts, green contexts, none at all, and contexts that end.
#include "tests/gpu/kernels.h"

namespace {

constexpr size_t BYTES = 4 * MiB;

// Frees the primary context's blocks with another context current.
void free_under(CUcontext other) {
  CUcontext primary = nullptr;
  OK(cuCtxGetCurrent(&primary));
  cudaStream_t stream = new_stream(), writer = new_stream();
  void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, stream);
  fill(plain, BYTES, 1, stream);
  fill(ordered, BYTES, 1, stream);

  Gate gate(stream);
  verify(plain, BYTES, 1, stream);
  verify(ordered, BYTES, 1, stream);
  OK(cuCtxSetCurrent(other));
  OK(cuMemFreeAsync(address(ordered), stream));
  OK(cuCtxSetCurrent(primary));
  fill(ORDERED(BYTES, writer), BYTES, 2, writer);
  STILL_CLOSED(gate);

  gate.open_after(100);
  OK(cuCtxSetCurrent(other));
  OK(cuMemFree(address(plain)));
  CUcontext current = nullptr;
  OK(cuCtxGetCurrent(&current));
  CHECK(current == other, "the free changed the current context");
  OK(cuCtxSetCurrent(primary));
  fill(PLAIN(BYTES), BYTES, 2, writer);
  OK(cudaDeviceSynchronize());
  VERIFIED();
}

} // namespace

CASE(free_with_no_context_current, "") { free_under(nullptr); }

CASE(free_with_another_context_current, "") { free_under(new_context()); }

CASE(green_contexts, "") {
#if CUDA_VERSION >= 12050
  CUdevResource all = {}, part = {};
  unsigned groups = 1;
  if (cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS)
    skip("the device has no green contexts");
  OK(cuDevSmResourceSplitByCount(&part, &groups, &all, nullptr, 0, 16));
  CUdevResourceDesc description = nullptr;
  OK(cuDevResourceGenerateDesc(&description, &part, 1));
  CUgreenCtx green = nullptr;
  OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CUcontext context = nullptr;
  OK(cuCtxFromGreenCtx(&context, green));
  free_under(context);

  CUstream stream = nullptr;
  OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  CUdeviceptr plain = 0, ordered = 0;
  OK(cuCtxPushCurrent(context));
  OK(cuMemAlloc(&plain, BYTES));
  OK(cuMemAllocAsync(&ordered, BYTES, stream));
  OK(cuMemsetD32Async(ordered, 5, BYTES / 4, stream));
  OK(cuMemcpyDtoDAsync(plain, ordered, BYTES, stream));
  OK(cuCtxPopCurrent(nullptr));
  OK(cuMemFreeAsync(ordered, stream));
  OK(cuStreamSynchronize(stream));
  HOLDS(pointer(plain), BYTES, 5, nullptr);
  OK(cuMemFree(plain));
  OK(cuStreamDestroy(stream));
  OK(cuGreenCtxDestroy(green));
  for (void *block : {PLAIN(BYTES), ORDERED(BYTES, nullptr)}) {
    fill(block, BYTES, 6, nullptr);
    HOLDS(block, BYTES, 6, nullptr);
  }
#else
  skip("green contexts need CUDA 12.5");
#endif
}

CASE(a_destroyed_context_takes_its_blocks_along, "") {
  CUcontext context = new_context();
  CUdeviceptr live = 0, idle = 0, pending = 0;
  OK(cuCtxPushCurrent(context));
  OK(cuMemAlloc(&live, BYTES));
  OK(cuMemAlloc(&idle, BYTES));
  OK(cuMemFree(idle));
  OK(cuMemAllocAsync(&pending, BYTES, nullptr));
  OK(cuMemFreeAsync(pending, nullptr));
  OK(cuCtxPopCurrent(nullptr));
  OK(cuCtxDestroy(context));
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemFree(live));
  for (void *block : {PLAIN(BYTES), ORDERED(BYTES, nullptr)}) {
    fill(block, BYTES, 1, nullptr);
    HOLDS(block, BYTES, 1, nullptr);
  }
}

CASE(a_reset_keeps_only_stream_ordered_blocks, "") {
  void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, nullptr);
  fill(ordered, BYTES, 1, nullptr);
  OK(cudaFree(PLAIN(BYTES)));
  OK(cudaFreeAsync(ORDERED(BYTES, nullptr), nullptr));
  OK(cudaDeviceReset());
  OK(cudaSetDevice(0));
  RETURNS(cudaErrorInvalidValue, cudaFree(plain));
  load_kernels();
  for (void *block : {PLAIN(BYTES), ORDERED(BYTES, nullptr)}) {
    fill(block, BYTES, 2, nullptr);
    HOLDS(block, BYTES, 2, nullptr);
  }
  HOLDS(ordered, BYTES, 1, nullptr);
  OK(cudaFreeAsync(ordered, nullptr));
  OK(cudaDeviceSynchronize());
}
