// Measurements that fill the card. Each prints lines of "NAME VALUE".
#include "tests/gpu/card.h"
#include "tests/gpu/random.h"

#include <cstdio>

namespace {

struct Block {
  void *start;
  size_t bytes;
};

// Brings the card to 85%, replaces the blocks three times over, and keeps a random quarter.
std::vector<Block> churn(Random &random, size_t largest, size_t card, cudaStream_t stream) {
  std::vector<Block> blocks;
  size_t live = 0;
  auto free_one = [&] {
    std::swap(blocks[random.below(blocks.size())], blocks.back());
    OK(cudaFreeAsync(blocks.back().start, stream));
    live -= blocks.back().bytes;
    blocks.pop_back();
  };
  for (size_t asked = 0; asked < 4 * card;) {
    size_t bytes = random.size(MiB, largest);
    asked += bytes;
    while (!blocks.empty() && live + bytes > card / 100 * 85) free_one();
    if (void *start = try_allocate(Store::ordered, bytes, stream)) {
      blocks.push_back({start, bytes});
      live += bytes;
    } else if (!blocks.empty()) {
      free_one();
    }
  }
  for (size_t kept = blocks.size() / 4; blocks.size() > kept;) free_one();
  OK(cudaStreamSynchronize(stream));
  return blocks;
}

unsigned largest_share(size_t not_live, cudaStream_t stream) {
  for (unsigned percent : {98, 95, 90, 80, 65, 50, 25, 10})
    if (void *block = try_allocate(Store::ordered, not_live / 100 * percent, stream)) {
      OK(cudaFreeAsync(block, stream));
      return percent;
    }
  return 0;
}

} // namespace

PROGRAM(capacity) {
  cudaStream_t stream = new_stream();
  size_t card = free_bytes();
  for (size_t largest : {32 * MiB, 256 * MiB, 2 * GiB}) {
    Random random(largest);
    std::vector<Block> blocks = churn(random, largest, card, stream);
    size_t not_live = card;
    for (const Block &block : blocks) not_live -= block.bytes;
    printf("percent %u\n", largest_share(not_live, stream));
    for (const Block &block : blocks) OK(cudaFreeAsync(block.start, stream));
    OK(cudaStreamSynchronize(stream));
  }
}

// The job of the demo, with a stream-ordered request. Its stream stays parked for seconds unless
// the request returns, so one that waits is not repeated.
PROGRAM(rescue) {
  constexpr size_t REQUEST = 8 * GiB;
  if (free_bytes() < 2 * REQUEST) skip("needs 16 GiB of free device memory");
  cudaStream_t stream = new_stream();
  bool again = true;
  for (int round = 0; round < 4 && again; ++round) {
    Blocks temporaries, kept;
    while (free_bytes() > GiB + GiB / 2) {
      temporaries.push_back(ORDERED(GiB, stream));
      kept.push_back(ORDERED(MiB, stream));
      fill(temporaries.back(), GiB, 1, stream);
      fill(kept.back(), MiB, 2, stream);
    }
    OK(cudaStreamSynchronize(stream));
    // Every other round keeps half of them, so that the freed ones are scattered.
    Blocks survivors;
    for (size_t i = 1; round % 2 && i < temporaries.size(); ++i) {
      survivors.push_back(temporaries[i]);
      temporaries.erase(temporaries.begin() + long(i));
    }
    Gate gate(stream);
    for (void *temporary : temporaries) verify(temporary, GiB, 1, stream);
    free_all(Store::ordered, temporaries, stream);

    double start = now();
    void *block = try_allocate(Store::ordered, REQUEST, stream);
    printf("%s %.6g\n", block ? "granted" : "refused", (now() - start) * 1e3);
    again = block && gate.closed();
    gate.open();

    if (block) {
      fill(block, REQUEST, 3, stream, 1);
      verify(block, REQUEST, 3, stream, 1);
      OK(cudaFreeAsync(block, stream));
    }
    for (void *buffer : kept) verify(buffer, MiB, 2, stream);
    for (void *survivor : survivors) verify(survivor, GiB, 1, stream);
    free_all(Store::ordered, kept, stream);
    free_all(Store::ordered, survivors, stream);
    OK(cudaStreamSynchronize(stream));
    VERIFIED();
  }
}
