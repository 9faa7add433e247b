// The soak for GPUSHIM_MODE=fit. Threads keep 150% of a limit live, in plain, stream-ordered and
// mapped blocks, and work on them at random, so that pages move all the time. Every word of a block
// has a known value, which a kernel compares before each rewrite and before the free. Some blocks
// are listed in a table for a while, and the kernels that compare those are given only the table.
#include "include/gpushim.h"
#include "tests/gpu/random.h"
#include "tests/gpu/soak/soak.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <thread>

namespace {

constexpr unsigned LOAD_PERCENT = 150, GRACE_S = 80;
constexpr uint32_t STEP = 0x9e3779b1;
constexpr size_t PAGE = 2 * MiB;
constexpr double REPORT_EVERY_S = 30;

enum class Kind { plain, ordered, mapped };

// Each thread has a table of each kind, and lists one block at most in it.
enum Table { UPLOADED, STORED, PINNED, TABLES };

struct Held {
  void *start;
  size_t bytes;
  Kind kind;
  CUmemGenericAllocationHandle pages;
  uint32_t word;
  const void **slot; // in the table that lists it, or null
};

struct Totals {
  std::atomic<bool> stopping{false};
  std::atomic<size_t> live{0};
  std::atomic<uint64_t> blocks{0}, checked_bytes{0}, samples{0}, remaps{0}, unnamed{0};
};

gpushim_counters counters() {
  gpushim_counters found;
  CHECK(gpushim_read_counters(0, &found), "the library gave no counters");
  return found;
}

class Holder {
public:
  Holder(Totals &shared, size_t bytes, uint64_t seed)
      : totals(shared), share(bytes), random(seed) {}

  void run() {
    for (Table table : {UPLOADED, STORED}) slots[table] = static_cast<const void **>(PLAIN(KiB));
    void *pinned = nullptr;
    OK(cudaHostAlloc(&pinned, KiB, cudaHostAllocMapped));
    slots[PINNED] = static_cast<const void **>(pinned);
    while (!totals.stopping) {
      top_up();
      act(random.below(held.size()));
      // Also keeps the queue short, so that the run ends on time.
      if (random.percent(20)) OK(cudaStreamSynchronize(stream));
      VERIFIED();
    }
    while (!held.empty()) release(held.size() - 1);
    OK(cudaStreamSynchronize(stream));
    for (Table table : {UPLOADED, STORED}) OK(cudaFree(slots[table]));
    OK(cudaFreeHost(slots[PINNED]));
  }

private:
  void write(const void **slot, const void *block) {
    if (slot == slots[STORED]) return store_pointer(slot, block, stream);
    if (slot == slots[UPLOADED])
      return OK(cudaMemcpyAsync(slot, &block, sizeof block, cudaMemcpyHostToDevice, stream));
    OK(cudaStreamSynchronize(stream));
    *slot = block;
  }

  void unlist(Held &block) {
    if (block.slot) write(block.slot, nullptr);
    block.slot = nullptr;
  }

  void list(Held &block) {
    unlist(block);
    const void **slot = slots[random.below(TABLES)];
    for (Held &other : held)
      if (other.slot == slot) other.slot = nullptr;
    write(block.slot = slot, block.start);
  }

  static void map(Held &block) {
    CUdeviceptr start = 0;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemAddressReserve(&start, block.bytes, 0, 0, 0));
    OK(cuMemMap(start, block.bytes, 0, block.pages, 0));
    OK(cuMemSetAccess(start, block.bytes, &access, 1));
    block.start = pointer(start);
  }

  void unmap(Held &block) {
    unlist(block);
    OK(cudaStreamSynchronize(stream));
    OK(cuMemUnmap(address(block.start), block.bytes));
    OK(cuMemAddressFree(address(block.start), block.bytes));
  }

  void top_up() {
    while (live + PAGE <= share) {
      Held block = {};
      block.kind = Kind(random.below(3));
      block.bytes = std::min(random.size(MiB, share / 2), share - live) / 4 * 4;
      if (block.kind == Kind::plain) block.start = PLAIN(block.bytes);
      if (block.kind == Kind::ordered) block.start = ORDERED(block.bytes, stream);
      if (block.kind == Kind::mapped) {
        block.bytes = std::max(PAGE, block.bytes / PAGE * PAGE);
        block.pages = try_create_pages(block.bytes);
        CHECK(block.pages, "cuMemCreate refused %zu bytes", block.bytes);
        map(block);
      }
      rewrite(block);
      held.push_back(block);
      live += block.bytes;
      totals.live += block.bytes;
      ++totals.blocks;
    }
  }

  void rewrite(Held &block) {
    block.word = random.next();
    fill(block.start, block.bytes, block.word, stream, STEP);
  }

  void check(const Held &block) {
    if (block.slot)
      verify_through(block.slot, block.bytes, block.word, stream, STEP);
    else
      verify(block.start, block.bytes, block.word, stream, STEP);
    totals.unnamed += block.slot != nullptr;
    totals.checked_bytes += block.bytes;
  }

  // A copy is not a launch, so it meets the page wherever that is.
  void sample(const Held &block) {
    size_t index = random.below(block.bytes / 4);
    uint32_t found = 0, wanted = block.word + uint32_t(index) * STEP;
    OK(cudaMemcpyAsync(&found, static_cast<uint32_t *>(block.start) + index, sizeof found,
                       cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    CHECK(found == wanted, "word %zu of %p is %#x, not %#x", index, block.start, found, wanted);
    ++totals.samples;
  }

  void release(size_t index) {
    std::swap(held[index], held.back());
    Held block = held.back();
    held.pop_back();
    check(block);
    unlist(block);
    if (block.kind == Kind::plain) OK(cudaFree(block.start));
    if (block.kind == Kind::ordered) OK(cudaFreeAsync(block.start, stream));
    if (block.kind == Kind::mapped) {
      unmap(block);
      OK(cuMemRelease(block.pages));
    }
    live -= block.bytes;
    totals.live -= block.bytes;
  }

  void act(size_t index) {
    Held &block = held[index];
    size_t choice = random.below(100);
    if (choice < 10) return release(index);
    if (choice < 25) return sample(block);
    if (choice < 35 && block.kind == Kind::mapped) {
      unmap(block);
      map(block);
      ++totals.remaps;
    }
    if (choice >= 92) list(block);
    if (choice >= 35 && choice < 55) unlist(block);
    // Several passes make a block worth fetching.
    for (size_t passes = 1 + random.below(5); passes; --passes) check(block);
    if (random.percent(40)) rewrite(block);
  }

  Totals &totals;
  const size_t share;
  Random random;
  cudaStream_t stream = new_stream();
  std::vector<Held> held;
  const void **slots[TABLES] = {};
  size_t live = 0;
};

// The median of the live bytes, as a percentage of the limit.
double watch(Totals &totals, size_t limit, double seconds) {
  std::vector<double> loads;
  double start = now(), next_report = REPORT_EVERY_S;
  for (double time = 0; time < seconds; time = now() - start) {
    sleep_ms(50);
    loads.push_back(100 * double(totals.live) / double(limit));
    if (time < next_report) continue;
    next_report += REPORT_EVERY_S;
    printf("%4.0f s: %" PRIu64 " blocks, %.1f GiB moved, host %zu MiB\n", time,
           totals.blocks.load(), double(counters().moved) / GiB, resident_bytes() / MiB);
  }
  totals.stopping = true;
  std::sort(loads.begin(), loads.end());
  return loads[loads.size() / 2];
}

} // namespace

// The argument is "SECONDS SEED LIMIT", with the bytes that GPUSHIM_LIMIT is set to.
PROGRAM(soak_fitting) {
  unsigned seconds = 0;
  uint64_t seed = 0;
  size_t limit = 0;
  CHECK(sscanf(argument(), "%u %" SCNu64 " %zu", &seconds, &seed, &limit) == 3 && seconds &&
            limit >= GiB,
        "the argument must be \"SECONDS SEED LIMIT\", with a limit of 1 GiB or more");
  set_deadline(seconds + GRACE_S);
  printf("%u threads for %u s at %u%% of %zu MiB, seed %" PRIu64 "\n", WORKERS, seconds,
         LOAD_PERCENT, limit / MiB, seed);
  Totals totals;
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < WORKERS; ++i)
    threads.emplace_back([&, i] {
      OK(cudaSetDevice(0));
      Holder(totals, limit / 100 * LOAD_PERCENT / WORKERS, seed * 64 + i).run();
    });
  double load = watch(totals, limit, seconds);
  for (std::thread &thread : threads) thread.join();
  OK(cudaDeviceSynchronize());
  VERIFIED();

  gpushim_trim(0);
  gpushim_counters end = counters();
  printf("blocks:   %" PRIu64 ", and %" PRIu64 " mappings at a new address\n", totals.blocks.load(),
         totals.remaps.load());
  printf("checked:  %.1f GiB by kernels and %" PRIu64 " words by copies, no wrong byte\n",
         double(totals.checked_bytes) / GiB, totals.samples.load());
  printf("tables:   %" PRIu64 " kernels found their block in one\n", totals.unnamed.load());
  printf("live:     %.1f%% of the limit at the median\n", load);
  printf("at most:  %" PRIu64 " MiB on the card, %" PRIu64 " on the host\n", end.peak_held / MiB,
         end.peak_spilled / MiB);
  printf("moved:    %.1f GiB, with pauses of %.1f s\n", double(end.moved) / GiB,
         double(end.paused_ns) / 1e9);
  CHECK(load >= LOAD_PERCENT - 10, "the load was too low");
  CHECK(totals.unnamed, "no kernel used a table");
  CHECK(end.moved >= limit, "too few pages moved");
  CHECK(end.peak_held <= limit, "the limit was passed");
  CHECK(!end.live && !end.spilled, "%" PRIu64 " bytes are still live, and %" PRIu64 " on the host",
        end.live, end.spilled);
}
