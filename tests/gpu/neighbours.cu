// No hoarding: other processes find about the room that they find bare.
#include "tests/gpu/card.h"

#include <cstdlib>
#include <string>

namespace {

bool neighbour_gets(size_t bytes) {
  return run_program("neighbour", std::to_string(bytes).c_str(), false) == 0;
}

} // namespace

PROGRAM(neighbour) {
  size_t bytes = strtoull(argument(), nullptr, 10);
  CHECK(try_allocate(Store::plain, bytes, nullptr), "it wants %zu MiB and sees %zu MiB free",
        bytes / MiB, free_bytes() / MiB);
}

CASE(freed_memory_goes_to_a_neighbour_at_once, "alone GPUSHIM_IDLE=never") {
  size_t card = free_bytes();
  for (Store store : {Store::plain, Store::ordered}) {
    free_all(store, fill_card(store, GiB, nullptr), nullptr);
    if (store == Store::ordered) OK(cudaStreamSynchronize(nullptr));
    CHECK(neighbour_gets(card / 10 * 9), "memory from %s was kept", name_of(store));
  }
}

CASE(idle_memory_goes_back_while_the_program_sleeps, "alone GPUSHIM_IDLE=100ms") {
  size_t card = free_bytes();
  for (int round = 0; round < 3; ++round) {
    OK(cudaFree(PLAIN(card / 4)));
    OK(cudaFreeAsync(ORDERED(card / 4, nullptr), nullptr));
    OK(cudaStreamSynchronize(nullptr));
  }
  sleep_ms(300);
  // The neighbour's own context takes part of the margin.
  CHECK(neighbour_gets(card - 3 * GiB / 2), "idle memory was kept");
}

CASE(a_managed_block_beside_idle_memory, "") {
  constexpr size_t BYTES = 16 * MiB;
  OK(cudaFree(PLAIN(BYTES)));
  uint32_t *words = nullptr;
  OK(cudaMallocManaged(reinterpret_cast<void **>(&words), BYTES));
  fill(words, BYTES, 1, nullptr);
  OK(cudaDeviceSynchronize());
  CHECK(words[BYTES / 4 - 1] == 1, "the host reads %#x", words[BYTES / 4 - 1]);
  OK(cudaFree(words));
}
