// One thread of the soak. Every block is filled with a pattern of its own when it is allocated, and
// compared just ahead of its free, so that memory which is reused too early shows as a wrong word.
#include "tests/gpu/random.h"
#include "tests/gpu/soak/soak.h"

#include <cstdio>
#include <unistd.h>
#include <utility>

namespace {

constexpr uint32_t STEP = 0x9e3779b1;
constexpr uint64_t AVOIDABLE_SHOWN = 10;

uint32_t first_word(const Block &block) { return block.serial * 0x85ebca6b; }

class Worker {
public:
  Worker(Soak &shared, uint64_t seed, Progress &where)
      : soak(shared), random(seed), progress(where) {}

  void run() {
    while (!soak.stopping) {
      if (random.percent(50))
        use_temporary();
      else
        shelve_new_block();
      if (random.percent(2)) synchronise(any_stream());
      if (random.below(500) == 0) replace_stream();
      VERIFIED();
    }
    while (free_from_shelf()) continue;
    // The driver can hang when a thread exits with frees pending on its per-thread stream.
    for (cudaStream_t stream : streams) synchronise(stream);
    doing(nullptr);
  }

private:
  void doing(const char *call) {
    progress.since = now();
    progress.call = call;
  }

  cudaStream_t any_stream() { return streams[random.below(std::size(streams))]; }

  void synchronise(cudaStream_t stream) {
    doing("cudaStreamSynchronize");
    OK(cudaStreamSynchronize(stream));
  }

  // The old stream ends with work queued. A full card may have no room for a new one.
  void replace_stream() {
    doing("replacing a stream");
    cudaStream_t fresh = nullptr;
    if (cudaError_t code = cudaStreamCreateWithFlags(&fresh, cudaStreamNonBlocking))
      return RETURNS(cudaErrorMemoryAllocation, code);
    OK(cudaStreamDestroy(std::exchange(streams[0], fresh)));
  }

  void *call_allocator(Store store, size_t bytes, cudaStream_t stream) {
    doing(name_of(store));
    if (random.percent(50)) return try_allocate(store, bytes, stream);
    CUdeviceptr start = 0;
    CUresult code =
        store == Store::plain ? cuMemAlloc(&start, bytes) : cuMemAllocAsync(&start, bytes, stream);
    if (code == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    OK(code);
    return pointer(start);
  }

  void note_refusal(const Block &block, bool avoidable, double seconds) {
    ++soak.refusals;
    if (!avoidable || ++soak.avoidable > AVOIDABLE_SHOWN) return;
    printf("avoidable: %s refused %zu bytes after %.3f s; of %zu MiB, %zu are live, %zu the "
           "neighbour's, %zu charged and %zu reported free\n",
           name_of(block.store), block.bytes, seconds, soak.capacity / MiB, soak.live / MiB,
           soak.neighbour_share / MiB, soak.budget.total() / MiB, free_bytes() / MiB);
  }

  std::optional<Budget::Ticket> make_room(size_t bytes) {
    while (!soak.stopping) {
      if (auto ticket = soak.budget.charge(charge_for(bytes), soak.ceiling)) return ticket;
      if (!free_from_shelf()) usleep(100);
    }
    return std::nullopt;
  }

  std::optional<Block> allocate(size_t bytes, unsigned percent_plain, cudaStream_t stream) {
    std::optional<Budget::Ticket> ticket = make_room(bytes);
    if (!ticket) return std::nullopt;
    Store store = random.percent(percent_plain) ? Store::plain : Store::ordered;
    double start = now();
    Block block = {call_allocator(store, bytes, stream), bytes, store, ++soak.serials, nullptr};
    double seconds = now() - start;
    bool safe = soak.budget.stayed_safe(*ticket);
    soak.judged += safe;
    for (uint64_t us = uint64_t(seconds * 1e6), slowest = soak.slowest_us; us > slowest;)
      if (soak.slowest_us.compare_exchange_weak(slowest, us)) break;

    if (!block.start) {
      note_refusal(block, safe, seconds);
      soak.budget.refund(charge_for(bytes));
      free_from_shelf();
      return std::nullopt;
    }
    soak.live += bytes;
    ++(store == Store::plain ? soak.plain : soak.ordered);
    doing("a launch");
    fill(block.start, bytes, first_word(block), stream, STEP);
    return block;
  }

  void check_and_free(const Block &block, cudaStream_t stream) {
    doing("a launch");
    // Keeps the free pending while other threads look for memory.
    if (random.percent(3)) delay(1 + unsigned(random.below(3)), stream);
    verify(block.start, block.bytes, first_word(block), stream, STEP);
    soak.checked_bytes += block.bytes;

    bool by_driver = random.percent(50);
    if (random.percent(block.store == Store::plain ? 25 : 97)) {
      doing("cudaFreeAsync");
      by_driver ? OK(cuMemFreeAsync(address(block.start), stream))
                : OK(cudaFreeAsync(block.start, stream));
    } else {
      // cudaFree waits for the comparison only if the block is a plain one.
      if (block.store == Store::ordered) synchronise(stream);
      doing("cudaFree");
      by_driver ? OK(cuMemFree(address(block.start))) : OK(cudaFree(block.start));
    }
    soak.live -= block.bytes;
    soak.budget.refund(charge_for(block.bytes));
  }

  void use_temporary() {
    cudaStream_t stream = any_stream();
    if (auto block = allocate(random.size(256, 32 * MiB), 2, stream))
      check_and_free(*block, stream);
  }

  void shelve_new_block() {
    size_t kind = random.below(5);
    size_t bytes = kind < 2   ? random.size(256, MiB)
                   : kind < 4 ? random.size(MiB, 64 * MiB)
                              : random.size(64 * MiB, soak.capacity / 32);
    cudaStream_t stream = any_stream();
    std::optional<Block> block = allocate(bytes, 15, stream);
    if (!block) return;
    std::unique_lock<std::mutex> lock(soak.shelf_mutex);
    if (soak.spare_events.empty()) {
      lock.unlock();
      return check_and_free(*block, stream);
    }
    block->filled = soak.spare_events.back();
    soak.spare_events.pop_back();
    lock.unlock();
    OK(cudaEventRecord(block->filled, stream));
    lock.lock();
    soak.shelf.push_back(*block);
  }

  // Most blocks are freed by another thread than their allocator, and so on another stream.
  bool free_from_shelf() {
    std::unique_lock<std::mutex> lock(soak.shelf_mutex);
    if (soak.shelf.empty()) return false;
    std::swap(soak.shelf[random.below(soak.shelf.size())], soak.shelf.back());
    Block block = soak.shelf.back();
    soak.shelf.pop_back();
    lock.unlock();
    cudaStream_t stream = any_stream();
    OK(cudaStreamWaitEvent(stream, block.filled, 0));
    check_and_free(block, stream);
    lock.lock();
    soak.spare_events.push_back(block.filled);
    return true;
  }

  Soak &soak;
  Random random;
  Progress &progress;
  cudaStream_t streams[3] = {new_stream(), new_stream(), cudaStreamPerThread};
};

} // namespace

void run_worker(Soak &soak, uint64_t seed, Progress &progress) {
  OK(cudaSetDevice(0));
  Worker worker(soak, seed, progress);
  // A stream takes device memory, so all are created before the card fills.
  OK(cudaStreamSynchronize(cudaStreamPerThread));
  for (++soak.ready; soak.ready < WORKERS;) sleep_ms(1);
  worker.run();
}
