/* The hooks for kernel launches. They pass the gate, and climb the ladder, since a launch can run
 * out of memory for the kernel's stacks or its code. */
#include "shim/cuda/paging/arguments.h"
#include "shim/cuda/paging/operands.h"
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

#include <stdlib.h>

static void read_launch(struct work_call *call, const CUlaunchConfig *config, CUfunction function,
                        void **parameters, void **extra) {
  if (!config) return;
  call->work.code = (uintptr_t)function;
  call->work.threads = (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ *
                       config->blockDimX * config->blockDimY * config->blockDimZ;
  arguments_read(&call->usage, function, config->sharedMemBytes, parameters, extra);
  for (unsigned i = 0; config->attrs && i < config->numAttrs; i++)
    operands_read_attribute(&call->usage, config->attrs[i].id, &config->attrs[i].value);
}

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define LAUNCH(symbol, declared, passed, given_stream, config, extra)                              \
  DEFINE_FOLLOWED_AND_RESCUED(                                                                     \
      symbol, GATE_QUEUES, WORK_KERNEL, (given_stream) ? (given_stream) : NULL_STREAM_OF(symbol),  \
      declared, passed, read_launch(&call, config, function, parameters, extra), (void)0)
#define BOTH(symbol, ...) LAUNCH(symbol, __VA_ARGS__) LAUNCH(symbol##_ptsz, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

#define SHAPE                                                                                      \
  unsigned x, unsigned y, unsigned z, unsigned i, unsigned j, unsigned k, unsigned shared
#define AS_CONFIG (&(CUlaunchConfig){x, y, z, i, j, k, shared, stream, NULL, 0})

// clang-format off
BOTH(cuLaunchKernel, (CUfunction function, SHAPE, CUstream stream, void **parameters, void **extra),
     (function, x, y, z, i, j, k, shared, stream, parameters, extra), stream, AS_CONFIG, extra)
BOTH(cuLaunchCooperativeKernel, (CUfunction function, SHAPE, CUstream stream, void **parameters),
     (function, x, y, z, i, j, k, shared, stream, parameters), stream, AS_CONFIG, NULL)
BOTH(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
     (config, function, parameters, extra), config ? config->hStream : NULL, config, extra)
// clang-format on

static CUresult begin_one_of_many(struct work_call *call, const CUDA_LAUNCH_PARAMS *launch) {
  CUlaunchConfig config = {launch->gridDimX,
                           launch->gridDimY,
                           launch->gridDimZ,
                           launch->blockDimX,
                           launch->blockDimY,
                           launch->blockDimZ,
                           .sharedMemBytes = launch->sharedMemBytes};
  work_open(call, WORK_KERNEL, 0, or_legacy(launch->hStream));
  read_launch(call, &config, launch->function, launch->kernelParams, NULL);
  return work_begin(call);
}

/* It is not retried, since some of its kernels may have started. */
CUresult hook_cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count,
                                                   unsigned flags) {
  if (!shim_is_active())
    return driver()->cuLaunchCooperativeKernelMultiDevice(launches, count, flags);
  unsigned followed = work_is_followed() && launches && count <= DEVICES_MAX ? count : 0;
  struct work_call *calls = followed ? malloc(followed * sizeof *calls) : NULL;
  if (followed && !calls) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = CUDA_SUCCESS;
  unsigned begun = 0;
  while (begun < followed && !(result = begin_one_of_many(&calls[begun], &launches[begun])))
    begun++;
  if (result == CUDA_SUCCESS) {
    gate_enter(GATE_QUEUES_ALL, NULL);
    result = driver_table.cuLaunchCooperativeKernelMultiDevice(launches, count, flags);
    gate_leave();
  }
  while (begun) (void)work_end(&calls[--begun], result);
  free(calls);
  return result;
}
