// GPUSHIM_LIMIT is one budget over every kind of allocation.
#include "tests/gpu/card.h"

#include <cstdio>
#include <functional>

namespace {

constexpr size_t LIMIT = 2 * GiB;

// Each function below takes 1 GiB, and gives what frees it, or nothing if memory ran out.
using Release = std::function<void()>;

bool granted(cudaError_t code) {
  if (code != cudaSuccess) check_code(code, cudaErrorMemoryAllocation);
  return code == cudaSuccess;
}

Release take_block(Store store) {
  void *block = try_allocate(store, GiB, nullptr);
  if (!block) return nullptr;
  return [=] { free_all(store, {block}, nullptr); };
}

Release take_pitched() {
  void *block = nullptr;
  size_t pitch = 0;
  if (!granted(cudaMallocPitch(&block, &pitch, MiB - 100, GiB / MiB))) return nullptr;
  return [=] { OK(cudaFree(block)); };
}

Release take_from(cudaMemPool_t pool) {
  void *block = nullptr;
  if (!granted(cudaMallocFromPoolAsync(&block, GiB, pool, nullptr))) return nullptr;
  return [=] { OK(cudaFreeAsync(block, nullptr)); };
}

Release take_pages() {
  CUmemGenericAllocationHandle pages = try_create_pages(GiB);
  if (!pages) return nullptr;
  return [=] { OK(cuMemRelease(pages)); };
}

Release take_array() {
  cudaChannelFormatDesc texel = {32, 32, 32, 32, cudaChannelFormatKindFloat};
  cudaArray_t array = nullptr;
  if (!granted(cudaMallocArray(&array, &texel, 8192, 8192))) return nullptr;
  return [=] { OK(cudaFreeArray(array)); };
}

void check_counted(const char *kind, const std::function<Release()> &take) {
  printf("%s\n", kind);
  Release release = take();
  CHECK(release, "1 GiB was refused with %zu MiB free", free_bytes() / MiB);
  CHECK(!take(), "a second GiB passed the limit");
  CHECK(!take_block(Store::plain), "cudaMalloc passed the limit");
  CHECK(free_bytes() <= GiB / 2, "%zu MiB are reported free", free_bytes() / MiB);
  release();
}

} // namespace

CASE(limit_shows_a_smaller_card, "beyond GPUSHIM_LIMIT=2G") {
  size_t available = 0, total = 0;
  OK(cuDeviceTotalMem(&total, 0));
  CHECK(total == LIMIT, "the device has %zu MiB", total / MiB);
  OK(cudaMemGetInfo(&available, &total));
  CHECK(total == LIMIT && available <= LIMIT && available >= LIMIT - 64 * MiB,
        "%zu of %zu MiB are free", available / MiB, total / MiB);
  void *block = PLAIN(available);
  fill(block, available, 1, nullptr);
  HOLDS(block, available, 1, nullptr);
}

CASE(limit_counts_every_kind_of_allocation, "beyond GPUSHIM_LIMIT=2G") {
  PLAIN(GiB / 2);
  // A shareable pool stays with the driver.
  cudaMemPoolProps properties = device_pool_properties();
  properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
  cudaMemPool_t shareable = nullptr;
  OK(cudaMemPoolCreate(&shareable, &properties));
  check_counted("plain", [] { return take_block(Store::plain); });
  check_counted("stream-ordered", [] { return take_block(Store::ordered); });
  check_counted("pitched", take_pitched);
  check_counted("from a shareable pool", [=] { return take_from(shareable); });
  check_counted("pages", take_pages);
  check_counted("an array", take_array);
  CHECK(take_block(Store::plain), "the last free was not counted");
}

CASE(reaching_the_limit_drains, "beyond GPUSHIM_LIMIT=2G") {
  constexpr size_t BYTES = 3 * GiB / 2;
  cudaStream_t stream = new_stream(), other = new_stream();
  void *pending = ORDERED(BYTES, stream);
  fill(pending, BYTES, 1, stream);
  Gate gate(stream);
  verify(pending, BYTES, 1, stream);
  OK(cudaFreeAsync(pending, stream));
  gate.open_after(100);
  void *block = PLAIN(BYTES);
  CHECK(!gate.closed(), "pending and live bytes together passed the limit");
  fill(block, BYTES, 2, other);
  HOLDS(block, BYTES, 2, other);
}
