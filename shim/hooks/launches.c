/* Kernel launches, which pass the gate and can run out of memory for their stacks or their code. */
#include "shim/cuda/paging/launches.h"
#include "shim/driver/parameters.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define LAUNCH(symbol, declared, passed, given_stream, threads, shared, extra)                     \
  static inline CUresult launch_##symbol declared;                                                 \
  DEFINE_GATED_AND_RESCUED(launch_##symbol, symbol, GATE_QUEUES,                                   \
                           (given_stream) ? (given_stream) : NULL_STREAM_OF(symbol), declared,     \
                           passed)                                                                 \
  APART CUresult inspect_##symbol declared {                                                       \
    launch_inspect(function, threads, shared, parameters, extra);                                  \
    return launch_##symbol passed;                                                                 \
  }                                                                                                \
  CUresult hook_##symbol declared {                                                                \
    return follows_launches ? inspect_##symbol passed : launch_##symbol passed;                    \
  }
#define BOTH(symbol, ...) LAUNCH(symbol, __VA_ARGS__) LAUNCH(symbol##_ptsz, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

#define SHAPE                                                                                      \
  unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned shared

#define THREADS ((uint64_t)x * y * z * i * j * k)

static uint64_t threads_of(const CUlaunchConfig *config) {
  if (!config) return 0;
  return (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ * config->blockDimX *
         config->blockDimY * config->blockDimZ;
}

// clang-format off
BOTH(cuLaunchKernel, (CUfunction function, SHAPE, CUstream stream, void **parameters, void **extra),
     (function, x, y, z, i, j, k, shared, stream, parameters, extra), stream, THREADS, shared, extra)
BOTH(cuLaunchCooperativeKernel, (CUfunction function, SHAPE, CUstream stream, void **parameters),
     (function, x, y, z, i, j, k, shared, stream, parameters), stream, THREADS, shared, NULL)
BOTH(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
     (config, function, parameters, extra), config ? config->hStream : NULL,
     threads_of(config), config ? config->sharedMemBytes : 0, extra)
// clang-format on

CUresult hook_cuModuleUnload(CUmodule module) {
  CUresult result = driver()->cuModuleUnload(module);
  launches_forget_kernels();
  return result;
}

CUresult hook_cuLibraryUnload(CUlibrary library) {
  CUresult result = driver()->cuLibraryUnload(library);
  launches_forget_kernels();
  return result;
}
