// How cost grows with the number of stream-ordered blocks and of calls, and what a start costs.
// Each program prints lines of "NAME VALUE", and gives up what it cannot finish in its time.
#include "bench/calls.h"
#include "tests/gpu/random.h"

#include <cstdio>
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

// 10^8 calls in 100 parts.
PROGRAM(many_calls) {
  constexpr size_t PARTS = 100, CALLS = 1000000, LIVE = 1000;
  constexpr unsigned MOST_S = 40;
  set_deadline(MOST_S + 10);
  double deadline = now() + MOST_S;
  Population population(LIVE, 1);
  if (!population.grow_to(LIVE, deadline)) return;
  for (size_t part = 0; part < PARTS && now() < deadline; ++part) {
    double time = population.churn(CALLS);
    printf("time %.6g\nresident %zu\n", time, resident_bytes());
  }
  population.synchronise();
}

// Starts CUDA, uses both stores once, and exits.
COLD_PROGRAM(start) {
  OK(cudaFree(PLAIN(MiB)));
  OK(cudaFreeAsync(ORDERED(MiB, nullptr), nullptr));
  OK(cudaDeviceSynchronize());
}
