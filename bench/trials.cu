// First use, large blocks and a crowded card: work that is timed once from a fresh allocator.
#include "bench/calls.h"
#include "tests/gpu/random.h"

#include <algorithm>

namespace {

using Blocks = std::vector<void *>;

template <typename Action> double seconds_for(Action action) {
  double start = now();
  action();
  return now() - start;
}

// The median of a few repeats.
template <typename Sample> double typical(Sample sample) {
  std::vector<double> times(9);
  std::generate(times.begin(), times.end(), sample);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void allocate_all(Allocator &from, Blocks &blocks, size_t bytes, cudaStream_t stream) {
  for (void *&block : blocks) block = from.allocate(bytes, stream);
}

void free_and_wait(Allocator &from, const Blocks &blocks, size_t bytes, cudaStream_t stream) {
  for (void *block : blocks) from.free(block, bytes, stream);
  OK(cudaStreamSynchronize(stream));
}

Times large_blocks(Allocator &from, cudaStream_t stream) {
  Blocks blocks(64);
  double taking = seconds_for([&] { allocate_all(from, blocks, 512 * MiB, stream); });
  return {taking, seconds_for([&] { free_and_wait(from, blocks, 512 * MiB, stream); })};
}

Times primed_pool(Allocator &from, cudaStream_t stream) {
  free_and_wait(from, {from.allocate(20 * GiB, stream)}, 20 * GiB, stream);
  Blocks blocks(256);
  double taking = seconds_for([&] { allocate_all(from, blocks, 64 * MiB, stream); });
  free_and_wait(from, blocks, 64 * MiB, stream);
  return {taking};
}

Times crowded_card(Allocator &from, cudaStream_t stream) {
  void *ballast = PLAIN(free_bytes() - GiB);
  double step = typical([&] {
    return seconds_for([&] {
      void *block = from.allocate(512 * MiB, stream);
      poke(block, 0, stream);
      free_and_wait(from, {block}, 512 * MiB, stream);
    });
  });
  OK(cudaFree(ballast));
  return {step};
}

Times large_copy(Allocator &from, cudaStream_t stream) {
  Blocks blocks(2);
  allocate_all(from, blocks, 512 * MiB, stream);
  double queueing = typical([&] {
    wait_by_polling(stream);
    return seconds_for([&] {
      TIMED(cudaMemcpyAsync(blocks[0], blocks[1], 512 * MiB, cudaMemcpyDeviceToDevice, stream));
    });
  });
  free_and_wait(from, blocks, 512 * MiB, stream);
  return {queueing};
}

Times sizing_after_frees(Allocator &from, cudaStream_t stream) {
  Blocks blocks(200000);
  allocate_all(from, blocks, 4 * KiB, stream);
  for (void *block : blocks) from.free(block, 4 * KiB, stream);
  // The first call also pays for whatever the frees have pushed out of the processor's caches.
  double first = seconds_for(free_bytes);
  return {first, typical([] { return seconds_for(free_bytes); })};
}

// Every stream waits for one parked kernel, so none of the frees retires meanwhile.
Times busy_streams(Allocator &from, cudaStream_t parked) {
  Gate gate(parked);
  cudaEvent_t opened = nullptr;
  OK(cudaEventCreateWithFlags(&opened, cudaEventDisableTiming));
  OK(cudaEventRecord(opened, parked));
  double total = 0;
  for (int i = 0; i < 1500; ++i) {
    cudaStream_t stream = new_stream();
    OK(cudaStreamWaitEvent(stream, opened));
    total += seconds_for([&] { from.free(from.allocate(MiB, stream), MiB, stream); });
    OK(cudaStreamDestroy(stream));
  }
  OK(cudaEventDestroy(opened));
  return {total};
}

// Gives the time for one call. The first 500 allocations fill the slots.
Times cold_churn(Allocator &from, cudaStream_t stream) {
  constexpr size_t LIVE = 500, CALLS = 20000;
  Random random(1);
  std::vector<size_t> sizes((CALLS + LIVE) / 2), held(LIVE);
  for (size_t &bytes : sizes) bytes = random.size(256, 64 * MiB);
  Blocks blocks(LIVE);
  double total = seconds_for([&] {
    for (size_t i = 0; i < sizes.size(); ++i) {
      size_t slot = i < LIVE ? i : random.below(LIVE);
      if (i >= LIVE) from.free(blocks[slot], held[slot], stream);
      held[slot] = sizes[i];
      blocks[slot] = from.allocate(sizes[i], stream);
    }
  });
  for (size_t slot = 0; slot < LIVE; ++slot) from.free(blocks[slot], held[slot], stream);
  return {total / CALLS};
}

} // namespace

const std::map<std::string, Trial> &trial_kinds() {
  static const std::map<std::string, Trial> kinds = {
      {"large", large_blocks},       {"primed", primed_pool},   {"crowded", crowded_card},
      {"copy", large_copy},          {"streams", busy_streams}, {"churn", cold_churn},
      {"sizing", sizing_after_frees}};
  return kinds;
}
