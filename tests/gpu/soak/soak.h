// What the threads of the soak share.
#pragma once

#include "tests/gpu/card.h"
#include "tests/gpu/soak/budget.h"

#include <atomic>

constexpr unsigned WORKERS = 12;

// Any thread may take a block from the shelf. `filled` orders it behind the block's first kernel.
struct Block {
  void *start;
  size_t bytes;
  Store store;
  uint32_t serial;
  cudaEvent_t filled;
};

// Where a worker is, for the report of a stall.
struct Progress {
  std::atomic<const char *> call{"start"};
  std::atomic<double> since{now()};
};

struct Soak {
  Soak(size_t free_at_start, size_t safe) : capacity(free_at_start), budget(safe), ceiling(safe) {}

  const size_t capacity;
  Budget budget;
  // Workers free blocks until their next request fits under it.
  std::atomic<size_t> ceiling;
  std::atomic<unsigned> ready{0};
  std::atomic<bool> stopping{false};

  std::mutex shelf_mutex;
  std::vector<Block> shelf;
  std::vector<cudaEvent_t> spare_events;

  std::atomic<size_t> live{0}, neighbour_share{0};
  std::atomic<uint32_t> serials{0};
  std::atomic<uint64_t> plain{0}, ordered{0}, judged{0}, checked_bytes{0};
  std::atomic<uint64_t> refusals{0}, avoidable{0}, slowest_us{0};
  std::atomic<unsigned> visits{0}, visits_served{0};
};

// Both run until the soak is stopping. The workers then empty the shelf.
void run_worker(Soak &soak, uint64_t seed, Progress &progress);
void host_neighbours(Soak &soak, uint64_t seed);
