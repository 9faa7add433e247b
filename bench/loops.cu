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

// Keeps `size` blocks live, and replaces a random one with one of a random size.
class Churn : public Loop {
public:
  Churn(Allocator &from, size_t live) : Loop(from, live), sizes(1 << 16), blocks(live) {
    for (uint32_t &bytes : sizes) bytes = uint32_t(random.size(256, 64 * MiB));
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

// Gives the time that one thread takes for a pair while all of them run.
class Threads : public Work {
public:
  Threads(Allocator &from, size_t bytes) : allocator(from), size(bytes) {
    for (cudaStream_t &stream : streams) stream = new_stream();
  }

  double slice(double seconds) override {
    // They warm up until a common start, so that none is timed while it runs alone.
    double start = now() + 0.005, rates[COUNT] = {}, total = 0;
    std::thread threads[COUNT];
    for (int i = 0; i < COUNT; ++i)
      threads[i] = std::thread([&, i] {
        OK(cudaSetDevice(0));
        pairs_a_second(streams[i], start);
        rates[i] = pairs_a_second(streams[i], start + seconds);
      });
    for (std::thread &thread : threads) thread.join();
    for (cudaStream_t stream : streams) wait_by_polling(stream);
    for (double rate : rates) total += rate;
    return COUNT / total;
  }

private:
  static constexpr int COUNT = 8, BATCH = 64;
  double pairs_a_second(cudaStream_t stream, double end) {
    double start = now(), pairs = 0;
    do {
      for (int i = 0; i < BATCH; ++i)
        allocator.free(allocator.allocate(size, stream), size, stream);
      pairs += BATCH;
    } while (now() < end);
    return pairs / (now() - start);
  }
  Allocator &allocator;
  size_t size;
  cudaStream_t streams[COUNT];
};

const WorkKind<Pair> pair("pair");
const WorkKind<Temporary> temporary("temporary");
const WorkKind<Launch> launch("launch");
const WorkKind<Copy> copy("copy");
const WorkKind<Churn> churn("churn");
const WorkKind<Threads> threads("threads");

} // namespace
