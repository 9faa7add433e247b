// Captures stay valid whatever the program and the library do meanwhile.
#include "tests/gpu/kernels.h"

#include <thread>

namespace {

constexpr size_t BYTES = 4 * MiB;

// Fills the result by way of a block that the graph allocates and frees.
void queue_work(void *result, uint32_t word, cudaStream_t stream) {
  void *scratch = ORDERED(BYTES, stream);
  fill(scratch, BYTES, word, stream);
  OK(cudaMemcpyAsync(result, scratch, BYTES, cudaMemcpyDeviceToDevice, stream));
  OK(cudaFreeAsync(scratch, stream));
}

void end_and_replay(void *result, uint32_t word, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  for (int replay = 0; replay < 2; ++replay) {
    void *bystander = ORDERED(BYTES, stream);
    fill(bystander, BYTES, ~word, stream);
    fill(result, BYTES, 0, stream);
    OK(cudaGraphLaunch(executable, stream));
    verify(bystander, BYTES, ~word, stream);
    HOLDS(result, BYTES, word, stream);
    OK(cudaFreeAsync(bystander, stream));
  }
  OK(cudaGraphExecDestroy(executable));
  OK(cudaGraphDestroy(graph));
}

void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  OK(cudaEventRecord(event, earlier));
  OK(cudaStreamWaitEvent(later, event, 0));
}

void allocate_beside_a_capture() {
  cudaStream_t stream = new_stream(), other = new_stream();
  void *result = PLAIN(BYTES);
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  queue_work(result, 1, stream);
  std::thread([other] {
    for (int round = 0; round < 10; ++round) {
      void *plain = PLAIN(BYTES), *ordered = ORDERED(BYTES, other);
      fill(ordered, BYTES, 2, other);
      HOLDS(ordered, BYTES, 2, other);
      OK(cudaFreeAsync(ordered, other));
      OK(cudaFree(plain));
    }
    void *block = nullptr;
    RETURNS(cudaErrorMemoryAllocation, cudaMalloc(&block, size_t{1} << 50));
  }).join();
  end_and_replay(result, 1, stream);
}

} // namespace

CASE(capture_in_every_mode, "per_thread") {
  void *result = PLAIN(BYTES);
  uint32_t word = 0;
  for (cudaStream_t stream : {new_stream(), cudaStreamPerThread})
    for (cudaStreamCaptureMode mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed,
                                       cudaStreamCaptureModeThreadLocal}) {
      void *outside = ORDERED(BYTES, stream);
      OK(cudaStreamBeginCapture(stream, mode));
      queue_work(result, ++word, stream);
      RETURNS(cudaErrorInvalidValue, cudaFreeAsync(outside, stream));
      end_and_replay(result, word, stream);
      OK(cudaFreeAsync(outside, stream));
      OK(cudaStreamSynchronize(stream));
    }
}

CASE(capture_forked_and_into_an_existing_graph, "") {
  cudaStream_t stream = new_stream(), branch = new_stream();
  void *result = PLAIN(BYTES);
  OK(cudaFreeAsync(ORDERED(BYTES, branch), branch));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  order(stream, branch);
  queue_work(result, 1, branch);
  order(branch, stream);
  end_and_replay(result, 1, stream);
#if CUDA_VERSION >= 12030
  cudaGraph_t graph = nullptr;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                   cudaStreamCaptureModeGlobal));
  queue_work(result, 2, stream);
  end_and_replay(result, 2, stream);
#endif
}

CASE(a_block_outlives_the_graph_that_allocated_it, "") {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  void *block = ORDERED(BYTES, stream);
  fill(block, BYTES, 1, stream);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  for (bool ordered : {true, false}) {
    OK(cudaGraphLaunch(executable, stream));
    HOLDS(block, BYTES, 1, stream);
    OK(ordered ? cudaFreeAsync(block, stream) : cudaFree(block));
  }
}

CASE(another_thread_allocates_during_a_capture, "logs") { allocate_beside_a_capture(); }

CASE(another_thread_frees_async_during_a_capture, "logs GPUSHIM_FREE=async") {
  allocate_beside_a_capture();
}

CASE(idle_memory_expires_during_a_global_capture, "GPUSHIM_IDLE=100ms") {
  cudaStream_t stream = new_stream();
  void *result = PLAIN(BYTES);
  OK(cudaFree(PLAIN(64 * MiB)));
  OK(cudaFreeAsync(ORDERED(64 * MiB, stream), stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  sleep_ms(500);
  queue_work(result, 1, stream);
  end_and_replay(result, 1, stream);
}
