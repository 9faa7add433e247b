// Keeps the card between nine tenths full and full, watches the workers, and judges the run.
//
// For most of each cycle the workers stay within the safe level, where no request may be refused.
// For the rest they ask for more than the card has, so that real failures are part of the soak too.
#include "tests/gpu/soak/soak.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <malloc.h>
#include <thread>

namespace {

constexpr double CYCLE_S = 5, SAFE_PART_S = 4, REPORT_EVERY_S = 30;
// Longer than the longest drain.
constexpr double STALL_S = 40;
// The allocator's tables take a while to reach their size.
constexpr double SHORTEST_FOR_HOST_MEMORY_S = 60;
constexpr double MOST_HOST_GROWTH_MIB = 16;
constexpr size_t MOST_LOST = 256 * MiB, SHELF_SIZE = 4096;

struct Samples {
  std::vector<double> percent_in_use, resident_mib, heap_mib;
};

// Resident memory also counts what malloc keeps for each thread. This is what is in use.
double heap_mib() {
  struct mallinfo2 heap = mallinfo2();
  return double(heap.uordblks + heap.hblkhd) / MiB;
}

// Of the samples between two fractions of the run.
double quantile(const std::vector<double> &samples, double from, double to, double fraction) {
  auto at = [&](double part) { return samples.begin() + long(part * double(samples.size())); };
  std::vector<double> part(at(from), at(to));
  std::sort(part.begin(), part.end());
  return part.empty() ? 0 : part[size_t(fraction * double(part.size() - 1))];
}

// False once every worker has finished.
bool check_progress(const Progress (&workers)[WORKERS]) {
  bool running = false, stalled = false;
  for (const Progress &worker : workers) {
    running |= worker.call != nullptr;
    stalled |= worker.call && now() - worker.since > STALL_S;
  }
  if (!stalled) return running;
  for (const Progress &worker : workers)
    if (const char *call = worker.call) printf("  %5.1f s in %s\n", now() - worker.since, call);
  CHECK(!stalled, "a worker has made no progress for %.0f s", STALL_S);
  return false;
}

Samples watch(Soak &soak, const Progress (&workers)[WORKERS], double seconds) {
  Samples samples;
  double start = now(), next_report = REPORT_EVERY_S;
  for (double time = 0; time < seconds; sleep_ms(50), time = now() - start) {
    bool safe_part = time - CYCLE_S * double(long(time / CYCLE_S)) < SAFE_PART_S;
    soak.ceiling = safe_part ? soak.budget.safe : soak.capacity / 100 * 110;
    double in_use = 100 * double(soak.live + soak.neighbour_share) / double(soak.capacity);
    samples.percent_in_use.push_back(std::min(in_use, 100.0));
    samples.resident_mib.push_back(double(resident_bytes()) / MiB);
    if (double(samples.heap_mib.size()) <= time) samples.heap_mib.push_back(heap_mib());
    check_progress(workers);
    if (time < next_report) continue;
    next_report += REPORT_EVERY_S;
    printf("%4.0f s: %" PRIu64 " blocks, %" PRIu64 " refused, %" PRIu64
           " avoidably, host %.1f MiB, heap %.1f\n",
           time, soak.plain + soak.ordered, soak.refusals.load(), soak.avoidable.load(),
           samples.resident_mib.back(), samples.heap_mib.back());
  }
  soak.stopping = true;
  while (check_progress(workers)) sleep_ms(10);
  return samples;
}

void judge(const Soak &soak, const Samples &samples, double seconds) {
  auto in_use = [&](double fraction) { return quantile(samples.percent_in_use, 0.1, 1, fraction); };
  double early = quantile(samples.resident_mib, 0.25, 0.5, 0.5);
  double late = quantile(samples.resident_mib, 0.75, 1, 0.5);
  size_t lost = soak.capacity - std::min(soak.capacity, free_bytes());
  bool long_enough = seconds >= SHORTEST_FOR_HOST_MEMORY_S;

  printf("blocks:      %" PRIu64 " plain, %" PRIu64 " stream-ordered\n", soak.plain.load(),
         soak.ordered.load());
  printf("checked:     %.1f TiB, no wrong byte\n", double(soak.checked_bytes) / GiB / KiB);
  printf("card in use: %.1f%% median, %.1f%% at the 5th percentile, %.1f%% at most\n", in_use(0.5),
         in_use(0.05), in_use(1));
  printf("requests:    %" PRIu64 " had to succeed, and %" PRIu64 " of them did not; %" PRIu64
         " others were refused\n",
         soak.judged.load(), soak.avoidable.load(), soak.refusals - soak.avoidable);
  printf("slowest:     %.1f ms for one request\n", double(soak.slowest_us) / 1e3);
  printf("neighbour:   %u visits, served in full on %u\n", soak.visits.load(),
         soak.visits_served.load());
  printf("host memory: %.1f MiB in the second quarter, %.1f in the last%s\n", early, late,
         long_enough ? "" : " (too short a run to judge)");
  printf("heap in use: %.1f MiB in the second quarter, %.1f in the last\n",
         quantile(samples.heap_mib, 0.25, 0.5, 0.5), quantile(samples.heap_mib, 0.75, 1, 0.5));
  printf("at the end:  %zu MiB less are free than at the start\n", lost / MiB);

  CHECK(soak.judged > 0, "no request was made within the safe level");
  CHECK(soak.avoidable == 0, "requests were refused that had room");
  CHECK(soak.visits < 3 || soak.visits_served > 0, "the neighbour never got its share");
  CHECK(!long_enough || late - early <= MOST_HOST_GROWTH_MIB, "host memory grew");
  CHECK(lost <= MOST_LOST, "device memory was lost");
}

} // namespace

// The argument is "SECONDS SEED MARGIN". The margin, a percentage of the card, stays uncharged for
// the block cache's slack, page tables and the driver's own allocations.
PROGRAM(soak) {
  unsigned seconds = 0, margin = 0;
  uint64_t seed = 0;
  CHECK(sscanf(argument(), "%u %" SCNu64 " %u", &seconds, &seed, &margin) == 3 && margin < 100,
        "the argument must be \"SECONDS SEED MARGIN\"");
  set_deadline(seconds + 2 * unsigned(STALL_S));
  if (free_bytes() < 8 * GiB) skip("needs 8 GiB of free device memory");
  std::vector<cudaEvent_t> events(SHELF_SIZE);
  for (cudaEvent_t &event : events) OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));

  size_t capacity = free_bytes();
  Soak soak(capacity, capacity / 100 * (100 - margin));
  soak.spare_events = events;
  printf("%u threads for %u s on %zu MiB, seed %" PRIu64 "\n", WORKERS, seconds, capacity / MiB,
         seed);
  Progress workers[WORKERS];
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < WORKERS; ++i)
    threads.emplace_back([&, i] { run_worker(soak, seed * 64 + i, workers[i]); });
  threads.emplace_back([&] { host_neighbours(soak, seed * 64 + WORKERS); });
  Samples samples = watch(soak, workers, seconds);
  for (std::thread &thread : threads) thread.join();

  OK(cudaDeviceSynchronize());
  VERIFIED();
  CHECK(soak.live == 0, "%zu bytes were never checked", soak.live.load());
  judge(soak, samples, seconds);
}
