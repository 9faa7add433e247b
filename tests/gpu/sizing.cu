// Programs that size themselves from cudaMemGetInfo, or by running into the end of the card.
#include "tests/gpu/card.h"

#include <cstdio>

namespace {

// Leaves idle memory in both stores.
void churn(cudaStream_t stream) {
  for (size_t bytes : {KiB, 3 * MiB, 70 * MiB, 600 * MiB}) {
    OK(cudaFree(PLAIN(bytes)));
    OK(cudaFreeAsync(ORDERED(bytes, stream), stream));
  }
  OK(cudaStreamSynchronize(stream));
}

void check_tiles(Store store, size_t tile, cudaStream_t stream) {
  size_t reported = free_bytes();
  Blocks tiles = fill_card(store, tile, stream);
  double share = 100.0 * double(tiles.size() * tile) / double(reported);
  printf("%s: %zu tiles of %zu bytes hold %.2f%%\n", name_of(store), tiles.size(), tile, share);
  CHECK(share >= 97, "too little of %zu MiB holds data", reported / MiB);
  for (uint32_t i = 0; i < tiles.size(); ++i) fill(tiles[i], tile, i, stream);
  for (uint32_t i = 0; i < tiles.size(); ++i) verify(tiles[i], tile, i, stream);
  free_all(store, tiles, stream);
  OK(cudaStreamSynchronize(stream));
  VERIFIED();
}

} // namespace

CASE(reported_memory_can_be_taken, "alone") {
  // The driver keeps page tables in device memory, so even bare the last bytes cannot be had.
  constexpr size_t MARGIN = 256 * MiB;
  cudaStream_t stream = new_stream();
  size_t at_start = free_bytes();
  for (Store store : {Store::plain, Store::ordered}) {
    churn(stream);
    size_t reported = free_bytes();
    CHECK(reported + 64 * MiB >= at_start, "nothing is live, yet %zu of %zu MiB are reported free",
          reported / MiB, at_start / MiB);
    for (size_t bytes : {reported - MARGIN, sizeof(float) << 32}) {
      if (bytes > reported - MARGIN) continue;
      void *block = try_allocate(store, bytes, stream);
      CHECK(block, "%s refused %zu of %zu MiB", name_of(store), bytes / MiB, reported / MiB);
      fill(block, bytes, 1, stream);
      HOLDS(block, bytes, 1, stream);
      free_all(store, {block}, stream);
      OK(cudaStreamSynchronize(stream));
    }
  }
}

CASE(odd_tiles_fill_the_card, "alone") {
  cudaStream_t stream = new_stream();
  check_tiles(Store::plain, 150 * MiB + 12345, stream);
  check_tiles(Store::ordered, 33 * MiB + 1, stream);
  check_tiles(Store::ordered, 257 * MiB + 4097, stream);
}

CASE(a_real_oom_loses_nothing, "alone") {
  cudaStream_t stream = new_stream();
  churn(stream);
  void *bystanders[] = {PLAIN(MiB), ORDERED(MiB, stream)};
  for (void *block : bystanders) fill(block, MiB, 7, stream);
  for (Store store : {Store::plain, Store::ordered}) {
    size_t counts[2] = {};
    for (size_t &count : counts) {
      Blocks blocks = fill_card(store, 512 * MiB, stream);
      count = blocks.size();
      for (void *block : blocks) fill(block, 512 * MiB, 9, stream);
      free_all(store, blocks, stream);
      OK(cudaStreamSynchronize(stream));
    }
    CHECK(counts[0] > 0 && counts[1] >= counts[0], "%s gave %zu blocks, then %zu", name_of(store),
          counts[0], counts[1]);
  }
  for (void *block : bystanders) HOLDS(block, MiB, 7, stream);
}
