/* A job that runs out of memory needlessly. It fills the card with large temporaries between small
 * long-lived buffers, frees the temporaries while kernels still read them, and asks for 8 GiB.
 *
 * It knows nothing of gpushim. The exit status is 0 if it finishes, 2 if memory runs out and 1 for
 * any other failure. With --card it only prints the name of the card. */
#include "tests/support/sim/sim.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum { MOST_PAIRS = 1024, READ_MS = 2000 };

// clang-format off
#define DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) \
  X(cuCtxSetCurrent) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuLaunchKernel) \
  X(cuStreamCreate) X(cuStreamSynchronize) X(cuMemGetInfo_v2) \
  X(cuMemAllocAsync) X(cuMemFreeAsync) X(cuMemsetD8Async) X(cuMemcpyDtoH_v2)
// clang-format on

#define DECLARE(name) __typeof__(name) *(name);
static struct { DRIVER_FUNCTIONS(DECLARE) } driver;

#define CALL(name, ...) check(#name, driver.name(__VA_ARGS__))

/* Reads the first word of a buffer for some milliseconds. Its parameter has the layout that the
 * simulated driver's kernel takes. */
static const char reader_ptx[] = ".version 6.3\n"
                                 ".target sm_52\n"
                                 ".address_size 64\n"
                                 ".visible .entry reader(.param .align 8 .b8 work[48]) {\n"
                                 "  .reg .u64 address, now, end;\n"
                                 "  .reg .u32 ms, word;\n"
                                 "  .reg .pred early;\n"
                                 "  ld.param.u64 address, [work + 8];\n"
                                 "  ld.param.u32 ms, [work + 40];\n"
                                 "  mov.u64 now, %globaltimer;\n"
                                 "  mad.wide.u32 end, ms, 1000000, now;\n"
                                 "again:\n"
                                 "  ld.volatile.global.u32 word, [address];\n"
                                 "  mov.u64 now, %globaltimer;\n"
                                 "  setp.lt.u64 early, now, end;\n"
                                 "  @early bra again;\n"
                                 "  ret;\n"
                                 "}\n";
_Static_assert(offsetof(sim_work, address) == 8 && offsetof(sim_work, ms) == 40,
               "the kernel reads these offsets");

struct job {
  CUstream stream;
  CUfunction reader;
  unsigned pairs;
  CUdeviceptr temporaries[MOST_PAIRS], kept[MOST_PAIRS];
};

static void check(const char *name, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char *text = NULL;
  driver.cuGetErrorString(result, &text);
  fprintf(stderr, "FAILED: %s: %s\n", name, text ? text : "unknown error");
  exit(result == CUDA_ERROR_OUT_OF_MEMORY ? 2 : 1);
}

static void *found(void *address) {
  if (address) return address;
  fprintf(stderr, "FAILED: %s\n", dlerror());
  exit(1);
}

static void open_driver(void) {
  void *library = found(dlopen("libcuda.so.1", RTLD_NOW));
#define LOAD(name) *(void **)&driver.name = found(dlsym(library, #name));
  DRIVER_FUNCTIONS(LOAD)
}

static size_t free_bytes(void) {
  size_t available = 0;
  size_t total = 0;
  CALL(cuMemGetInfo_v2, &available, &total);
  return available;
}

static void start(struct job *job, CUdevice device) {
  CUcontext context = NULL;
  CUmodule module = NULL;
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
  CALL(cuModuleLoadData, &module, reader_ptx);
  CALL(cuModuleGetFunction, &job->reader, module, "reader");
  CALL(cuStreamCreate, &job->stream, CU_STREAM_NON_BLOCKING);
}

static void fill_card(struct job *job) {
  for (; job->pairs < MOST_PAIRS && free_bytes() > GIB + GIB / 2; job->pairs++) {
    unsigned i = job->pairs;
    CALL(cuMemAllocAsync, &job->temporaries[i], GIB, job->stream);
    CALL(cuMemAllocAsync, &job->kept[i], MIB, job->stream);
    CALL(cuMemsetD8Async, job->kept[i], (unsigned char)i, MIB, job->stream);
  }
  printf("Filled the card with %u pairs of a 1 GiB temporary and a 1 MiB buffer\n", job->pairs);
}

static void read_and_free_temporaries(const struct job *job) {
  for (unsigned i = 0; i < job->pairs; i++) {
    sim_work work = {.address = job->temporaries[i], .bytes = GIB, .ms = READ_MS / job->pairs};
    void *parameters[] = {&work};
    CALL(cuLaunchKernel, job->reader, 1, 1, 1, 1, 1, 1, 0, job->stream, parameters, NULL);
  }
  for (unsigned i = 0; i < job->pairs; i++) CALL(cuMemFreeAsync, job->temporaries[i], job->stream);
  puts("Freed the temporaries, which kernels are still reading");
}

static bool holds(CUdeviceptr address, unsigned char value) {
  static unsigned char copy[MIB];
  CALL(cuMemcpyDtoH_v2, copy, address, MIB);
  return copy[0] == value && memcmp(copy, copy + 1, MIB - 1) == 0;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool use_large_block(const struct job *job, size_t bytes) {
  CUdeviceptr block = 0;
  printf("Asking for %zu GiB\n", bytes / GIB);
  double asked = seconds();
  CALL(cuMemAllocAsync, &block, bytes, job->stream);
  printf("Got it after %.1f ms\n", (seconds() - asked) * 1e3);
  CALL(cuMemsetD8Async, block, 0xff, bytes, job->stream);
  CALL(cuStreamSynchronize, job->stream);
  bool intact = holds(block + bytes - MIB, 0xff);
  for (unsigned i = 0; i < job->pairs; i++) intact &= holds(job->kept[i], (unsigned char)i);
  CALL(cuMemFreeAsync, block, job->stream);
  return intact;
}

int main(int argc, char **argv) {
  static struct job job;
  CUdevice device = 0;
  setvbuf(stdout, NULL, _IOLBF, 0);
  open_driver();
  CALL(cuInit, 0);
  CALL(cuDeviceGet, &device, 0);
  if (argc > 1 && strcmp(argv[1], "--card") == 0) {
    char name[256];
    CALL(cuDeviceGetName, name, sizeof name, device);
    puts(name);
    return 0;
  }

  start(&job, device);
  fill_card(&job);
  if (job.pairs < 3) {
    fputs("FAILED: the job needs 4 GiB of free device memory\n", stderr);
    return 1;
  }
  read_and_free_temporaries(&job);
  bool intact = use_large_block(&job, (job.pairs > 8 ? 8 : job.pairs - 1) * GIB);
  puts(intact ? "Finished, and every buffer is intact" : "FAILED: wrong contents");
  return intact ? 0 : 1;
}
