// How cost grows with the number of stream-ordered blocks and of calls, and what a start costs.
// Each program prints lines of "NAME VALUE", and gives up what it cannot finish in its time.
#include "bench/calls.h"
#include "tests/gpu/random.h"

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

// Small blocks on one stream. The table is touched at once, so it adds nothing to later growth.
class Population {
public:
  Population(size_t most, uint64_t seed) : blocks(most, this), random(seed) {}

  bool grow_to(size_t wanted, double deadline) {
    for (; live < wanted; ++live) {
      if (live % 1024 == 0 && now() > deadline) return false;
      allocate(blocks[live]);
    }
    return true;
  }

  // Replaces random blocks, and gives the microseconds for one call.
  double churn(size_t calls) {
    double start = now();
    for (size_t i = 0; i < calls; i += 2) {
      void *&block = blocks[random.below(live)];
      TIMED(cudaFreeAsync(block, stream));
      allocate(block);
    }
    return (now() - start) * 1e6 / double(calls);
  }

  void synchronise() { OK(cudaStreamSynchronize(stream)); }

private:
  void allocate(void *&block) { TIMED(cudaMallocAsync(&block, 256 + random.below(3840), stream)); }
  std::vector<void *> blocks;
  size_t live = 0;
  Random random;
  cudaStream_t stream = new_stream();
};

// Returns the process's resident bytes.
size_t report_churn(Population &population, const char *name) {
  double end = now() + 0.5;
  for (double warm = now() + 0.15; now() < warm;) population.churn(2000);
  do printf("%s %.6g\n", name, population.churn(20000));
  while (now() < end);
  population.synchronise();
  return resident_bytes();
}

} // namespace

PROGRAM(many_blocks) {
  constexpr size_t FEW = 100000, MANY = 1000000;
  Population population(MANY, 1);
  double deadline = now() + 4;
  if (!population.grow_to(FEW, deadline)) return;
  size_t with_few = report_churn(population, "few");
  if (!population.grow_to(MANY, deadline)) return;
  size_t with_many = report_churn(population, "many");
  printf("bytes %.6g\n", (double(with_many) - double(with_few)) / (MANY - FEW));
}

// 10^8 calls in 100 parts. Threads share each part, only so that the run is short.
PROGRAM(many_calls) {
  constexpr size_t THREADS = 4, PARTS = 100, CALLS = 1000000, LIVE = 1000;
  double deadline = now() + 12, times[THREADS][PARTS] = {};
  size_t resident[PARTS] = {};
  std::atomic<size_t> arrivals{0};
  std::vector<std::thread> threads;
  for (size_t id = 0; id < THREADS; ++id)
    threads.emplace_back([&, id] {
      OK(cudaSetDevice(0));
      Population population(LIVE, id);
      if (!population.grow_to(LIVE, deadline)) return;
      for (size_t part = 0; part < PARTS && now() < deadline; ++part) {
        times[id][part] = population.churn(CALLS / THREADS);
        if (id == 0) resident[part] = resident_bytes();
        // In step, so that the last parts meet as much contention as the first.
        for (++arrivals; arrivals < (part + 1) * THREADS && now() < deadline;)
          std::this_thread::yield();
      }
      population.synchronise();
    });
  for (std::thread &thread : threads) thread.join();
  for (size_t part = 0; part < arrivals / THREADS; ++part) {
    double total = 0;
    for (const auto &row : times) total += row[part];
    printf("time %.6g\nresident %zu\n", total / THREADS, resident[part]);
  }
}

// Starts CUDA, uses both stores once, and exits.
COLD_PROGRAM(start) {
  OK(cudaFree(PLAIN(MiB)));
  OK(cudaFreeAsync(ORDERED(MiB, nullptr), nullptr));
  OK(cudaDeviceSynchronize());
}
