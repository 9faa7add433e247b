#include "tests/gpu/kernels.h"

#include <cstdio>

namespace {

constexpr unsigned GATE_DEADLINE_MS = 4000, GATES = 128, GRID = 1024, THREADS = 256;

struct Difference {
  const void *block;
  size_t offset;
  uint32_t found, wanted;
};

// Lives in pinned host memory, so that reading it makes no CUDA call.
struct Board {
  Difference difference;
  Gate::Flags gates[GATES];
};

Board *board;
unsigned gates_used;

__device__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void fill_kernel(uint32_t *words, size_t count, uint32_t word, uint32_t step) {
  for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += GRID * THREADS)
    words[i] = word + uint32_t(i) * step;
}

__global__ void store_kernel(const void **slot, const void *block) { *slot = block; }

__global__ void verify_kernel(const void *source, bool is_slot, size_t count, uint32_t word,
                              uint32_t step, Difference *difference) {
  if (is_slot) source = *static_cast<const void *const *>(source);
  const uint32_t *words = static_cast<const uint32_t *>(source);
  for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += GRID * THREADS) {
    uint32_t found = words[i], wanted = word + uint32_t(i) * step;
    if (found == wanted) continue;
    *difference = {words, i * sizeof word, found, wanted};
    return;
  }
}

__global__ void spin_kernel(unsigned ms, Gate::Flags *flags) {
  uint64_t end = now_ns() + ms * 1000000ull;
  while (now_ns() < end && !(flags && flags->opened)) __nanosleep(2000);
  if (flags) flags->passed = 1;
}

__global__ void poke_kernel(char *byte) { *byte = 1; }

__global__ void print_kernel() { printf("printed by the device\n"); }

__global__ void deep_stack_kernel(unsigned step) {
  volatile unsigned stack[DEEP_STACK / sizeof(unsigned)];
  for (unsigned i = 0; i < DEEP_STACK / sizeof(unsigned); i += step) stack[i] = i;
  if (stack[step] != step) __trap();
}

template <typename Kernel> void load(Kernel kernel) {
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, kernel));
}

void check_launch(const char *kernel) {
  if (cudaError_t code = cudaGetLastError())
    fail("then the launch of %s gave %s", kernel, cudaGetErrorName(code));
}

} // namespace

void load_kernels() {
  OK(cudaHostAlloc(&board, sizeof *board, cudaHostAllocMapped | cudaHostAllocPortable));
  *board = {};
  load(fill_kernel);
  load(verify_kernel);
  load(store_kernel);
  load(spin_kernel);
  load(poke_kernel);
  load(print_kernel);
  load(deep_stack_kernel);
  delay(0, nullptr);
  OK(cudaDeviceSynchronize());
}

void fill(void *block, size_t bytes, uint32_t word, cudaStream_t stream, uint32_t step) {
  fill_kernel<<<GRID, THREADS, 0, stream>>>(static_cast<uint32_t *>(block), bytes / 4, word, step);
  check_launch("fill");
}

void verify(const void *block, size_t bytes, uint32_t word, cudaStream_t stream, uint32_t step) {
  verify_kernel<<<GRID, THREADS, 0, stream>>>(block, false, bytes / 4, word, step,
                                              &board->difference);
  check_launch("verify");
}

void verify_through(const void *const *slot, size_t bytes, uint32_t word, cudaStream_t stream,
                    uint32_t step) {
  verify_kernel<<<GRID, THREADS, 0, stream>>>(slot, true, bytes / 4, word, step,
                                              &board->difference);
  check_launch("verify_through");
}

void store_pointer(const void **slot, const void *block, cudaStream_t stream) {
  store_kernel<<<1, 1, 0, stream>>>(slot, block);
  check_launch("store_pointer");
}

void check_verified() {
  const Difference &seen = board->difference;
  if (seen.block)
    fail("block %p holds %#x at offset %zu, not %#x", seen.block, seen.found, seen.offset,
         seen.wanted);
}

void check_holds(const void *block, size_t bytes, uint32_t word, cudaStream_t stream) {
  verify(block, bytes, word, stream);
  check_success(cudaStreamSynchronize(stream));
  check_verified();
}

void delay(unsigned ms, cudaStream_t stream) {
  spin_kernel<<<1, 1, 0, stream>>>(ms, nullptr);
  check_launch("delay");
}

void poke(void *block, size_t offset, cudaStream_t stream) {
  poke_kernel<<<1, 1, 0, stream>>>(static_cast<char *>(block) + offset);
  check_launch("poke");
}

void fault(cudaStream_t stream) { poke(nullptr, 8, stream); }

void print_from_device(cudaStream_t stream) {
  print_kernel<<<1, 1, 0, stream>>>();
  check_launch("print");
}

cudaError_t launch_deep_stack(cudaStream_t stream) {
  deep_stack_kernel<<<1, 1, 0, stream>>>(64);
  return cudaPeekAtLastError();
}

Gate::Gate(cudaStream_t stream) {
  if (gates_used == GATES) fail("a case has %u gates at most", GATES);
  flags = &board->gates[gates_used++];
  spin_kernel<<<1, 1, 0, stream>>>(GATE_DEADLINE_MS, flags);
  check_launch("a gate");
}

Gate::~Gate() {
  if (timer_ms) pthread_join(timer, nullptr);
  open();
}

void Gate::open() { flags->opened = 1; }

void Gate::open_after(unsigned ms) {
  timer_ms = ms;
  auto sleep_and_open = [](void *self) -> void * {
    sleep_ms(static_cast<Gate *>(self)->timer_ms);
    static_cast<Gate *>(self)->open();
    return nullptr;
  };
  if (pthread_create(&timer, nullptr, sleep_and_open, this)) fail("cannot start a timer thread");
}

bool Gate::closed() const { return !flags->passed; }
