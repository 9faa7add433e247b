/* The steps that the shapes are made of. */
#include "tests/integration/differential/cost/cost.h"
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { LONGEST_STALL_S = 2 };

/* In pinned memory. A stalled stream waits until it has caught up with `stalls`. */
static _Atomic uint32_t *resumed;
static _Atomic uint32_t stalls;

void must(const char *call, CUresult code) {
  if (code == CUDA_SUCCESS) return;
  fprintf(stderr, "%s failed with code %d\n", call, (int)code);
  if (resumed) resume();
  _exit(1);
}

static void end_stall(int signal_number) {
  static const char text[] = "stalled\n";
  (void)signal_number;
  *resumed = stalls;
  if (write(STDOUT_FILENO, text, sizeof text - 1) < 0) _exit(1);
}

void calls_start(void) {
  void *word = NULL;
  MUST(cuMemHostAlloc(&word, sizeof *resumed, CU_MEMHOSTALLOC_DEVICEMAP));
  resumed = word;
  *resumed = 0;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = end_stall, .sa_flags = SA_RESTART}, NULL);
  /* The driver may load its code for a memset lazily, which would wait for a stalled stream. The
   * block is never freed, so that no allocator has anything cached. */
  Block first = {.bytes = 1};
  MUST(cuMemAlloc(&first.address, first.bytes));
  use(first, NULL);
  MUST(cuCtxSynchronize());
}

static uint32_t next_random(Job *job) {
  job->random = job->random * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(job->random >> 32);
}

size_t below(Job *job, size_t count) { return next_random(job) * count >> 32; }

size_t size_between(Job *job, size_t least, size_t most) {
  return (size_t)((double)least * pow((double)most / (double)least, next_random(job) / 0x1p32));
}

CUstream new_stream(void) {
  CUstream stream = NULL;
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent new_event(void) {
  CUevent event = NULL;
  MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

Block take(Job *job, size_t bytes, CUstream stream) {
  Block block = {.bytes = bytes,
                 .ordered = job->store == MIXED ? below(job, 2) == 0 : job->store != PLAIN};
  if (block.ordered)
    MUST(cuMemAllocAsync(&block.address, bytes, stream));
  else
    MUST(cuMemAlloc(&block.address, bytes));
  use(block, stream);
  return block;
}

/* One byte, so that the card's time hides none of the host's. */
void use(Block block, CUstream stream) { MUST(cuMemsetD8Async(block.address, 1, 1, stream)); }

void give(Block *block, CUstream stream) {
  if (!block->address) return;
  if (block->ordered)
    MUST(cuMemFreeAsync(block->address, stream));
  else
    MUST(cuMemFree(block->address));
  *block = (Block){0};
}

void stall(CUstream stream) {
  uint32_t number = ++stalls;
  alarm(LONGEST_STALL_S);
  MUST(cuStreamWaitValue32(stream, (uintptr_t)resumed, number, CU_STREAM_WAIT_VALUE_GEQ));
}

void resume(void) {
  *resumed = stalls;
  alarm(0);
}
