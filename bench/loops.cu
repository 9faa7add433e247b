// Allocation patterns. One operation is one allocation and one free.
#include "bench/calls.h"
#include "tests/gpu/random.h"

#include <thread>
#include <vector>

namespace {

struct Pair : Loop {
  using Loop::Loop;
  void repeat(size_t count) override {
    while (count--) allocator.free(allocator.allocate(size, stream), size, stream);
  }
};

struct Temporary : Loop {
  using Loop::Loop;
  void repeat(size_t count) override {
    while (count--) {
      void *block = allocator.allocate(size, stream);
      poke(block, 0, stream);
      allocator.free(block, size, stream);
    }
  }
};

struct Launch : Loop {
  using Loop::Loop;
  ~Launch() override { allocator.free(block, size, stream); }
  void repeat(size_t count) override {
    while (count--) poke(block, 0, stream);
  }
  void *block = allocator.allocate(size, stream);
};

// From one half of a block to the other.
struct Copy : Loop {
  using Loop::Loop;
  ~Copy() override { allocator.free(block, 2 * size, stream); }
  void repeat(size_t count) override {
    while (count--)
      TIMED(cudaMemcpyAsync(block, block + size, size, cudaMemcpyDeviceToDevice, stream));
  }
  char *block = static_cast<char *>(allocator.allocate(2 * size, stream));
};

// Asks about an address in the last sixteenth of a block.
struct Query : Loop {
  using Loop::Loop;
  ~Query() override { allocator.free(block, size, stream); }
  void repeat(size_t count) override {
    cudaPointerAttributes attributes;
    while (count--) TIMED(cudaPointerGetAttributes(&attributes, block + size / 16 * 15));
  }
  char *block = static_cast<char *>(allocator.allocate(size, stream));
};

// Keeps `size` blocks live, and replaces a random one with one of a random size.
template <size_t LARGEST> class Churn : public Loop {
public:
  Churn(Allocator &from, size_t live) : Loop(from, live), sizes(1 << 16), blocks(live) {
    for (uint32_t &bytes : sizes) bytes = uint32_t(random.size(256, LARGEST));
    for (Block &block : blocks) block = new_block();
  }
  ~Churn() override {
    for (Block &block : blocks) allocator.free(block.start, block.bytes, stream);
  }

private:
  struct Block {
    void *start;
    size_t bytes;
  };
  Block new_block() {
    size_t bytes = sizes[random.below(sizes.size())];
    return {allocator.allocate(bytes, stream), bytes};
  }
  void repeat(size_t count) override {
    while (count--) {
      Block &block = blocks[random.below(blocks.size())];
      allocator.free(block.start, block.bytes, stream);
      block = new_block();
    }
  }
  Random random{1};
  std::vector<uint32_t> sizes;
  std::vector<Block> blocks;
};

// Gives the time that one thread takes for an operation while each runs a loop of its own.
template <typename Each, int COUNT> class Threads : public Work {
public:
  Threads(Allocator &from, size_t size) {
    for (auto &loop : loops) loop = std::make_unique<Each>(from, size);
  }

  double slice(double seconds) override {
    // They warm up until a common start, so that none is timed while it runs alone.
    double start = now() + 0.005, rates[COUNT] = {}, total = 0;
    std::thread threads[COUNT];
    for (int i = 0; i < COUNT; ++i)
      threads[i] = std::thread([&, i] {
        OK(cudaSetDevice(0));
        operations_a_second(*loops[i], start);
        rates[i] = operations_a_second(*loops[i], start + seconds);
      });
    for (std::thread &thread : threads) thread.join();
    for (auto &loop : loops) wait_by_polling(loop->stream);
    for (double rate : rates) total += rate;
    return COUNT / total;
  }

private:
  static constexpr int BATCH = 64;
  static double operations_a_second(Loop &loop, double end) {
    double start = now(), operations = 0;
    do {
      loop.repeat(BATCH);
      operations += BATCH;
    } while (now() < end);
    return operations / (now() - start);
  }
  std::unique_ptr<Loop> loops[COUNT];
};

const WorkKind<Pair> pair("pair");
const WorkKind<Temporary> temporary("temporary");
const WorkKind<Launch> launch("launch");
const WorkKind<Copy> copy("copy");
const WorkKind<Query> query("query");
const WorkKind<Churn<64 * MiB>> churn("churn");
const WorkKind<Threads<Pair, 8>> threads("threads");
const WorkKind<Threads<Churn<4 * MiB>, 4>> threads_churn("threads_churn");

} // namespace
