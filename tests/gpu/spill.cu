// GPUSHIM_SPILL puts what does not fit on host pages, within its budget.
#include "tests/gpu/card.h"

#include <cstdio>

namespace {

void work_on(Store store, uint32_t count, size_t bytes) {
  printf("%s: %u blocks of %zu MiB\n", name_of(store), count, bytes / MiB);
  cudaStream_t stream = new_stream();
  Blocks blocks;
  for (uint32_t i = 0; i < count; ++i) {
    blocks.push_back(try_allocate(store, bytes, stream));
    CHECK(blocks[i], "block %u was refused", i);
    fill(blocks[i], bytes, i, stream, 3);
  }
  for (uint32_t i = 0; i < count; ++i) verify(blocks[i], bytes, i, stream, 3);
  OK(cudaStreamSynchronize(stream));
  VERIFIED();

  for (uint32_t i = 0; i < count; ++i) {
    char *last = static_cast<char *>(blocks[i]) + bytes - 4;
    cudaPointerAttributes attributes = {};
    OK(cudaPointerGetAttributes(&attributes, last));
    CHECK(attributes.type == cudaMemoryTypeDevice, "block %u has type %d", i, attributes.type);
    uint32_t word = 0;
    OK(cudaMemcpy(&word, last, sizeof word, cudaMemcpyDefault));
    CHECK(word == i + 3 * (bytes / 4 - 1), "a copy from block %u gave %#x", i, word);
  }
  free_all(store, blocks, stream);
  OK(cudaStreamSynchronize(stream));
}

} // namespace

CASE(spill_past_a_limit, "beyond GPUSHIM_LIMIT=320M GPUSHIM_SPILL=1G") {
  for (Store store : {Store::plain, Store::ordered}) {
    work_on(store, 4, 256 * MiB);
    work_on(store, 1, 512 * MiB);
  }
}

CASE(spill_keeps_to_its_budget, "beyond GPUSHIM_LIMIT=256M GPUSHIM_SPILL=256M") {
  for (Store store : {Store::plain, Store::ordered}) {
    CHECK(!try_allocate(store, 600 * MiB, nullptr), "%s passed the budget", name_of(store));
    work_on(store, 1, 400 * MiB);
  }
}

CASE(spill_past_a_full_card, "beyond alone GPUSHIM_SPILL=2G") {
  PLAIN(free_bytes() - 400 * MiB);
  for (Store store : {Store::plain, Store::ordered}) work_on(store, 4, 256 * MiB);
}
