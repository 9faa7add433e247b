// Pending memory is never handed to a user that is not ordered behind its fence.
#include "tests/gpu/card.h"

#include <thread>

namespace {

constexpr size_t BYTES = 8 * MiB;

// Frees a block that a parked kernel has yet to read.
void free_while_read(void *block, cudaStream_t stream) {
  verify(block, BYTES, 1, stream);
  OK(cudaFreeAsync(block, stream));
}

void *filled_block(Store store, cudaStream_t stream) {
  void *block = store == Store::plain ? PLAIN(BYTES) : ORDERED(BYTES, stream);
  fill(block, BYTES, 1, stream);
  return block;
}

// Overwrites whatever both stores hand out while the gate is closed, then lets the reader go.
void overwrite_and_check(Gate &gate, cudaStream_t writer) {
  Blocks blocks;
  for (int i = 0; i < 4; ++i) blocks.push_back(PLAIN(BYTES));
  for (int i = 0; i < 4; ++i) blocks.push_back(ORDERED(BYTES, writer));
  for (void *block : blocks) fill(block, BYTES, 2, writer);
  STILL_CLOSED(gate);
  sleep_ms(20);
  gate.open();
  OK(cudaDeviceSynchronize());
  VERIFIED();
  free_all(Store::plain, blocks, writer);
}

} // namespace

CASE(pending_blocks_are_safe_on_every_kind_of_stream, "per_thread") {
  cudaStream_t blocking = nullptr, writer = new_stream();
  OK(cudaStreamCreate(&blocking));
  for (cudaStream_t stream :
       {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread, blocking, new_stream()})
    for (Store store : {Store::plain, Store::ordered}) {
      void *block = filled_block(store, stream);
      Gate gate(stream);
      free_while_read(block, stream);
      overwrite_and_check(gate, writer);
    }
}

// The block's next use is a memset, which no hook sees.
CASE(a_free_on_the_legacy_stream_orders_blocking_streams, "") {
  cudaStream_t reader = nullptr, writer = nullptr;
  OK(cudaStreamCreate(&reader));
  OK(cudaStreamCreate(&writer));
  void *block = filled_block(Store::ordered, cudaStreamLegacy);
  Gate gate(reader);
  verify(block, BYTES, 1, reader);
  OK(cudaFreeAsync(block, cudaStreamLegacy));
  OK(cudaMemsetAsync(ORDERED(BYTES, cudaStreamLegacy), 2, BYTES, writer));
  sleep_ms(20);
  gate.open();
  OK(cudaDeviceSynchronize());
  VERIFIED();
}

CASE(a_reused_stream_handle_is_a_new_stream, "") {
  for (int round = 0; round < 4; ++round) {
    cudaStream_t stream = new_stream();
    void *block = filled_block(Store::ordered, stream);
    Gate gate(stream);
    free_while_read(block, stream);
    OK(cudaStreamDestroy(stream));
    overwrite_and_check(gate, new_stream());
  }
}

CASE(per_thread_streams_of_two_threads_differ, "per_thread") {
  void *block = filled_block(Store::ordered, cudaStreamPerThread);
  Gate gate(cudaStreamPerThread);
  free_while_read(block, cudaStreamPerThread);
  std::thread([&] { overwrite_and_check(gate, cudaStreamPerThread); }).join();
}

CASE(a_block_is_fenced_on_the_stream_that_frees_it, "") {
  cudaStream_t first = new_stream(), second = new_stream();
  void *block = filled_block(Store::ordered, first);
  OK(cudaStreamSynchronize(first));
  Gate gate(second);
  std::thread([&] { free_while_read(block, second); }).join();
  overwrite_and_check(gate, first);
}

CASE(threads_allocate_and_free_side_by_side, "per_thread") {
  std::vector<std::thread> threads;
  for (uint32_t id = 1; id <= 4; ++id)
    threads.emplace_back([id] {
      for (uint32_t round = 0; round < 100; ++round) {
        size_t bytes = (KiB << (round * id % 14)) + 4 * round;
        Store store = round % 10 == id ? Store::plain : Store::ordered;
        void *block = store == Store::plain ? PLAIN(bytes) : ORDERED(bytes, nullptr);
        fill(block, bytes, id << 16 | round, nullptr);
        verify(block, bytes, id << 16 | round, nullptr);
        free_all(store, {block}, nullptr);
      }
      OK(cudaStreamSynchronize(nullptr));
    });
  for (std::thread &thread : threads) thread.join();
  VERIFIED();
}

CASE(a_full_card_is_reused_without_the_host_waiting, "alone") {
  cudaStream_t stream = new_stream(), other = new_stream();
  for (cudaStream_t user : {stream, other}) {
    Blocks blocks = fill_card(Store::ordered, GiB, stream);
    for (void *block : blocks) fill(block, GiB, 1, stream);
    Gate gate(stream);
    for (void *block : blocks) verify(block, GiB, 1, stream);
    free_all(Store::ordered, blocks, stream);
    blocks.clear();
    for (size_t bytes : {GiB, GiB, 700 * MiB, 700 * MiB, 24 * MiB, MiB}) {
      blocks.push_back(ORDERED(bytes, user));
      CHECK(gate.closed(), "the host waited for %zu MiB on %s stream", bytes / MiB,
            user == stream ? "the same" : "another");
      fill(blocks.back(), bytes, 2, user);
    }
    sleep_ms(20);
    gate.open();
    free_all(Store::ordered, blocks, user);
    OK(cudaDeviceSynchronize());
    VERIFIED();
  }
}
