// Out-of-memory errors that need not happen. Run bare, the "contrast" cases check the opposite:
// that the driver does refuse.
#include "tests/gpu/card.h"

#include <cstdio>

namespace {

constexpr size_t REQUEST = 8 * GiB;
constexpr uint32_t TEMPORARY = 0x7e3f0001, SURVIVOR = 0x5afe0002, GRANTED = 0x600d0003;

// A card full of temporaries, each followed by a small block that outlives it.
struct CrowdedCard {
  CrowdedCard(size_t temporary_bytes, cudaStream_t on) : bytes(temporary_bytes), stream(on) {
    if (free_bytes() < 2 * REQUEST) skip("needs 16 GiB of free device memory");
    while (void *temporary = try_allocate(Store::ordered, bytes, stream)) {
      temporaries.push_back(temporary);
      fill(temporary, bytes, TEMPORARY, stream);
      void *survivor = try_allocate(Store::ordered, MiB, stream);
      if (!survivor) break;
      survivors.push_back(survivor);
      fill(survivor, MiB, SURVIVOR, stream);
    }
    OK(cudaStreamSynchronize(stream));
  }

  void read_and_free_temporaries() const {
    for (void *temporary : temporaries) {
      verify(temporary, bytes, TEMPORARY, stream);
      OK(cudaFreeAsync(temporary, stream));
    }
  }

  ~CrowdedCard() {
    for (void *survivor : survivors) verify(survivor, MiB, SURVIVOR, stream);
    free_all(Store::ordered, survivors, stream);
    OK(cudaDeviceSynchronize());
    VERIFIED();
  }

  size_t bytes;
  cudaStream_t stream;
  Blocks temporaries, survivors;
};

// Makes a request while the temporaries are pending. The request uses and frees what it is given.
template <typename Request> void rescue(const char *call, cudaStream_t stream, Request request) {
  printf("through %s\n", call);
  CrowdedCard card(GiB, stream);
  Gate gate(stream);
  card.read_and_free_temporaries();
  STILL_CLOSED(gate);
  gate.open_after(100);
  NOTE(call);
  cudaError_t code = request();
  NOTE(call);
  check_code(code, preloaded() ? cudaSuccess : cudaErrorMemoryAllocation);
  OK(cudaGetLastError());
}

void use(void *block, size_t bytes, cudaStream_t stream) {
  fill(block, bytes, GRANTED, stream);
  HOLDS(block, bytes, GRANTED, stream);
}

cudaError_t request_ordered(cudaMemPool_t pool, cudaStream_t stream) {
  void *block = nullptr;
  if (cudaError_t code = pool ? cudaMallocFromPoolAsync(&block, REQUEST, pool, stream)
                              : cudaMallocAsync(&block, REQUEST, stream))
    return code;
  use(block, REQUEST, stream);
  return cudaFreeAsync(block, stream);
}

cudaError_t request_plain(cudaStream_t stream) {
  void *block = nullptr;
  if (cudaError_t code = cudaMalloc(&block, REQUEST)) return code;
  use(block, REQUEST, stream);
  return cudaFree(block);
}

cudaError_t request_pitched(cudaStream_t stream) {
  void *block = nullptr;
  size_t pitch = 0, rows = REQUEST / MiB;
  if (cudaError_t code = cudaMallocPitch(&block, &pitch, MiB - 100, rows)) return code;
  use(block, pitch * rows, stream);
  return cudaFree(block);
}

cudaError_t request_pages() {
  CUmemGenericAllocationHandle pages = try_create_pages(REQUEST);
  if (!pages) return cudaErrorMemoryAllocation;
  OK(cuMemRelease(pages));
  return cudaSuccess;
}

cudaError_t request_array() {
  cudaChannelFormatDesc texel = {32, 32, 32, 32, cudaChannelFormatKindFloat};
  cudaArray_t array = nullptr;
  if (cudaError_t code = cudaMallocArray(&array, &texel, 32768, REQUEST / 32768 / 16)) return code;
  return cudaFreeArray(array);
}

cudaError_t request_stack_limit() {
  size_t usual = 0;
  OK(cudaDeviceGetLimit(&usual, cudaLimitStackSize));
  if (cudaError_t code = cudaDeviceSetLimit(cudaLimitStackSize, DEEP_STACK)) return code;
  return cudaDeviceSetLimit(cudaLimitStackSize, usual);
}

} // namespace

CASE(rescue_stream_ordered_calls, "alone contrast") {
  cudaStream_t stream = new_stream(), other = new_stream();
  cudaMemPoolProps properties = device_pool_properties();
  cudaMemPool_t pool = nullptr;
  OK(cudaMemPoolCreate(&pool, &properties));
  rescue("the same stream", stream, [&] { return request_ordered(nullptr, stream); });
  rescue("another stream", stream, [&] { return request_ordered(nullptr, other); });
  rescue("another pool", stream, [&] { return request_ordered(pool, other); });
}

CASE(rescue_plain_calls, "alone contrast") {
  cudaStream_t stream = new_stream(), other = new_stream();
  rescue("cudaMalloc", stream, [&] { return request_plain(other); });
  rescue("cudaMallocPitch", stream, [&] { return request_pitched(other); });
  rescue("cuMemCreate", stream, request_pages);
  rescue("cudaMallocArray", stream, request_array);
}

CASE(rescue_limits_and_launches, "alone contrast") {
  cudaStream_t stream = new_stream(), other = new_stream();
  rescue("cudaDeviceSetLimit", stream, request_stack_limit);
  rescue("a launch with a deep stack", stream, [&] { return launch_deep_stack(other); });
}

CASE(rescue_on_the_default_stream, "alone contrast only_per_thread") {
  rescue("the default stream", nullptr, [] { return request_ordered(nullptr, nullptr); });
  rescue("a launch with a deep stack", nullptr, [] { return launch_deep_stack(nullptr); });
}

CASE(rescue_with_the_ladder_only, "alone contrast GPUSHIM_MODE=rescue") {
  cudaStream_t stream = new_stream(), other = new_stream();
  rescue("the same stream", stream, [&] { return request_ordered(nullptr, stream); });
  rescue("cudaMalloc", stream, [&] { return request_plain(other); });
}

CASE(rescue_between_scattered_survivors, "alone contrast") {
  cudaStream_t stream = new_stream();
  size_t wanted = free_bytes() / 10 * 9;
  CrowdedCard card(24 * MiB, stream);
  card.read_and_free_temporaries();
  OK(cudaStreamSynchronize(stream));
  void *block = try_allocate(Store::ordered, wanted, stream);
  CHECK((block != nullptr) == preloaded(), "%zu MiB were %s with %zu MiB live and %zu MiB free",
        wanted / MiB, block ? "granted" : "refused", card.survivors.size(), free_bytes() / MiB);
  if (!block) return;
  use(block, wanted, stream);
  OK(cudaFreeAsync(block, stream));
}

CASE(drain_ends_at_its_deadline, "alone GPUSHIM_DRAIN_TIMEOUT=200ms") {
  cudaStream_t stream = new_stream(), other = new_stream();
  CrowdedCard card(GiB, stream);
  Gate gate(stream);
  card.read_and_free_temporaries();
  RETURNS(cudaErrorMemoryAllocation, request_plain(other));
  STILL_CLOSED(gate);
}

CASE(drain_is_skipped_when_it_cannot_help, "alone") {
  cudaStream_t stream = new_stream();
  size_t available = 0, total = 0;
  OK(cudaMemGetInfo(&available, &total));
  void *pending = ORDERED(GiB, stream);
  Gate gate(stream);
  OK(cudaFreeAsync(pending, stream));
  CHECK(!try_allocate(Store::plain, total + GiB, stream), "more than the card was granted");
  STILL_CLOSED(gate);
  gate.open();
  OK(cudaStreamSynchronize(stream));
}

// A fence must stand where the free was. One recorded later would stand behind the gate.
CASE(memory_freed_before_a_parked_kernel_is_obtainable, "alone needs_library") {
  cudaStream_t stream = new_stream(), other = new_stream();
  if (free_bytes() < 2 * REQUEST) skip("needs 16 GiB of free device memory");
  for (Store store : {Store::plain, Store::ordered}) {
    free_all(Store::ordered, fill_card(Store::ordered, GiB, stream), stream);
    Gate gate(stream);
    sleep_ms(20);
    void *block = try_allocate(store, REQUEST, other);
    CHECK(block, "%s was refused", name_of(store));
    use(block, REQUEST, other);
    CHECK(gate.closed(), "%s waited for a kernel queued after the frees", name_of(store));
    gate.open();
    free_all(store, {block}, other);
    OK(cudaDeviceSynchronize());
  }
}
