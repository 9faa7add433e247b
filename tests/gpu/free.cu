// Programs that lean on cudaFree, and programs that count on what a fresh block holds.
#include "tests/gpu/kernels.h"

#include <cstdio>

namespace {

constexpr size_t BYTES = 4 * MiB;

// Dirties blocks of both stores, and expects their successors to hold one word throughout.
void check_fresh_blocks(uint32_t word) {
  cudaStream_t stream = new_stream();
  for (size_t bytes : {size_t{1000}, BYTES, 100 * MiB + 4})
    for (int round = 0; round < 2; ++round) {
      printf("%zu bytes, round %d\n", bytes, round);
      void *plain = PLAIN(bytes);
      HOLDS(plain, bytes, word, stream);
      fill(plain, bytes, 0x12345678, stream);
      OK(cudaFree(plain));
      for (int reuse = 0; reuse < 2; ++reuse) {
        void *ordered = ORDERED(bytes, stream);
        verify(ordered, bytes, word, stream);
        fill(ordered, bytes, 0x12345678, stream);
        OK(cudaFreeAsync(ordered, stream));
      }
      OK(cudaStreamSynchronize(stream));
      VERIFIED();
    }
}

} // namespace

CASE(free_waits_for_every_stream, "per_thread") {
  for (cudaStream_t stream : {new_stream(), cudaStreamPerThread})
    for (size_t bytes : {size_t{256}, BYTES}) {
      void *unrelated = PLAIN(bytes);
      Gate gate(stream);
      gate.open_after(50);
      OK(cudaFree(unrelated));
      CHECK(!gate.closed(), "the free of %zu bytes returned while a kernel ran", bytes);
    }
}

CASE(async_free_keeps_order_on_the_device, "needs_library GPUSHIM_FREE=async") {
  int version = 0;
  OK(cudaDriverGetVersion(&version));
  if (version < 12050) skip("context events need CUDA 12.5");
  cudaStream_t producer = new_stream(), consumer = new_stream();
  void *message = PLAIN(BYTES), *scratch = PLAIN(BYTES);
  fill(message, BYTES, 0, producer);
  fill(scratch, BYTES, 1, producer);
  Gate gate(producer);
  verify(scratch, BYTES, 1, producer);
  fill(message, BYTES, 2, producer);
  OK(cudaFree(scratch));
  STILL_CLOSED(gate);

  // Nothing but the free orders these behind the producer.
  verify(message, BYTES, 2, consumer);
  fill(PLAIN(BYTES), BYTES, 3, consumer);
  verify(message, BYTES, 2, new_stream());
  sleep_ms(50);
  gate.open();
  OK(cudaDeviceSynchronize());
  VERIFIED();
}

CASE(async_free_finishes_before_a_block_is_taken_away, "GPUSHIM_FREE=async") {
  cudaStream_t stream = new_stream();
  void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, stream);
  fill(ordered, BYTES, 1, stream);
  Gate gate(stream);
  verify(ordered, BYTES, 1, stream);
  gate.open_after(100);
  OK(cudaFree(plain));
  OK(cudaFree(ordered));
  CHECK(!gate.closed(), "a stream-ordered block was freed under its reader");
  OK(cudaDeviceSynchronize());
  VERIFIED();
}

// Its last free is all that makes the device's output appear.
PROGRAM(printing_program) {
  void *block = PLAIN(BYTES);
  delay(100, nullptr);
  print_from_device(nullptr);
  OK(cudaFree(block));
}

CASE(fill_with_zero, "needs_library GPUSHIM_FILL=zero") { check_fresh_blocks(0); }

CASE(fill_with_poison, "needs_library GPUSHIM_FILL=poison") {
  uint32_t poison = 0;
  OK(cudaMemcpy(&poison, PLAIN(BYTES), sizeof poison, cudaMemcpyDeviceToHost));
  CHECK(poison != 0, "a poisoned block reads as zero");
  check_fresh_blocks(poison);
}
