// The device work that cases queue. Nothing here allocates or frees device memory after
// load_kernels, and every kernel that spins has a deadline.
#pragma once

#include "tests/gpu/harness.h"

#include <pthread.h>

// Call again after a device reset.
void load_kernels();

// Blocks are treated as 32-bit words; a shorter tail is left alone. Each word is `step` more than
// the one before, which shows a page that is mapped twice within a block.
void fill(void *block, size_t bytes, uint32_t word, cudaStream_t stream, uint32_t step = 0);
// Queues a comparison. VERIFIED, after a synchronise, fails the case if any has found a difference.
void verify(const void *block, size_t bytes, uint32_t word, cudaStream_t stream, uint32_t step = 0);
// The same comparison, of the block whose address the kernel finds in `*slot`.
void verify_through(const void *const *slot, size_t bytes, uint32_t word, cudaStream_t stream,
                    uint32_t step);
// A kernel sets `*slot` to the block's address.
void store_pointer(const void **slot, const void *block, cudaStream_t stream);
void check_verified();
void check_holds(const void *block, size_t bytes, uint32_t word, cudaStream_t stream);
#define VERIFIED() (NOTE("queued comparisons"), check_verified())
// Compares and synchronises the stream.
#define HOLDS(...) (NOTE("contents of " #__VA_ARGS__), check_holds(__VA_ARGS__))

void delay(unsigned ms, cudaStream_t stream);
void fault(cudaStream_t stream);
void print_from_device(cudaStream_t stream);
// Writes one byte, wherever it is told to.
void poke(void *block, size_t offset, cudaStream_t stream);
// Launches a kernel for which the driver must find DEEP_STACK bytes for every resident thread.
cudaError_t launch_deep_stack(cudaStream_t stream);
constexpr size_t DEEP_STACK = 32 * KiB;

// Parks a stream until opened, or for a few seconds at most. A gate that is still closed after a
// call proves that the call did not wait for the stream, however slow the machine is.
class Gate {
public:
  explicit Gate(cudaStream_t stream);
  Gate(const Gate &) = delete;
  Gate &operator=(const Gate &) = delete;
  ~Gate();
  void open();
  void open_after(unsigned ms);
  bool closed() const;

  struct Flags {
    volatile int opened, passed;
  };

private:
  Flags *flags;
  unsigned timer_ms = 0;
  pthread_t timer = {};
};

#define STILL_CLOSED(gate) CHECK((gate).closed(), "the host waited for the parked stream")
