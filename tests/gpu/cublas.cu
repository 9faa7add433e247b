// cuBLAS carries a runtime of its own, whose allocations must be rescued too.
#include "tests/gpu/card.h"

#include <cublas_v2.h>

namespace {

constexpr int N = 256;
constexpr size_t BYTES = N * N * sizeof(float);
constexpr uint32_t FLOAT_1 = 0x3f800000, FLOAT_256 = 0x43800000;

// The handle keeps its workspace, so that the next one needs new memory.
void multiply_with_a_new_handle(float *ones, float *product) {
  cublasHandle_t handle = nullptr;
  cublasStatus_t status = cublasCreate(&handle);
  CHECK(status == CUBLAS_STATUS_SUCCESS, "cublasCreate gave %d", status);
  fill(ones, BYTES, FLOAT_1, nullptr);
  fill(product, BYTES, 0, nullptr);
  float one = 1, zero = 0;
  status = cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, ones, N, ones, N, &zero,
                       product, N);
  CHECK(status == CUBLAS_STATUS_SUCCESS, "cublasSgemm gave %d", status);
  HOLDS(product, BYTES, FLOAT_256, nullptr);
}

} // namespace

CASE(cublas_is_rescued, "alone needs_library") {
  auto *ones = static_cast<float *>(PLAIN(BYTES)), *product = static_cast<float *>(PLAIN(BYTES));
  multiply_with_a_new_handle(ones, product);

  cudaStream_t stream = new_stream();
  Blocks temporaries = fill_card(Store::ordered, GiB, stream);
  for (size_t bytes : {64 * MiB, 2 * MiB}) fill_card(Store::plain, bytes, stream);
  Gate gate(stream);
  free_all(Store::ordered, temporaries, stream);
  gate.open_after(100);
  multiply_with_a_new_handle(ones, product);
}
