/* Putting kernels and host functions on a stream. */
#include "tests/support/sim/driver.h"

CUfunction sim_function(void) {
  static max_align_t identity;
  return (CUfunction)&identity;
}

CUfunction sim_wide_kernel(void) {
  static max_align_t identity;
  return (CUfunction)&identity;
}

CUfunction sim_bare_function(void) {
  static max_align_t identity;
  return (CUfunction)&identity;
}

CUresult kernel_command(CUfunction function, void **parameters, Command *command) {
  *command = (Command){.kind = KERNEL};
  if (function == sim_bare_function()) return CUDA_SUCCESS;
  if (function != sim_function() && function != sim_wide_kernel()) return CUDA_ERROR_INVALID_HANDLE;
  if (parameters)
    command->work = *(const sim_work *)parameters[function == sim_function() ? 0 : SIM_WIDE_WORDS];
  REQUIRE(command->work.gate < SIM_GATES);
  return CUDA_SUCCESS;
}

bool is_pageable(CUdeviceptr address) {
  return address && !is_device_address(address) && !tree_containing(regions, address);
}

CUresult check_ranges(const Command *command) {
  const sim_work *work = &command->work;
  if (command->kind == COPY)
    REQUIRE(is_pageable(command->source) ||
            range_is_usable(command->source, work->bytes, NULL, false));
  REQUIRE((command->kind == COPY && is_pageable(work->address)) ||
          range_is_usable(work->address, work->bytes, NULL, false));
  return CUDA_SUCCESS;
}

/* The first lies in the kernel's `source`, which may have been freed in stream order since. */
static bool load_pointers(Operation *operation, const Context *context) {
  sim_work *work = &operation->command.work;
  const Use *slot = operation->source.items;
  if (work->hops && slot) {
    work->address = memory_word(slot->region->memory, slot->offset);
    work->hops--;
  }
  for (; work->hops; work->hops--) {
    if (!range_is_usable(work->address, sizeof work->address, context, false)) return false;
    const Region *region = tree_containing(regions, work->address);
    work->address = memory_word(region->memory, work->address - region->range.start);
  }
  return true;
}

void kernel_resolve(Operation *operation) {
  sim_work *work = &operation->command.work;
  const Context *context = operation->mark.queue->context;
  bool writes = work->action == SIM_PAINT || work->action == SIM_STORE;
  if (!load_pointers(operation, context) ||
      !range_is_usable(work->address, work->bytes, context, writes)) {
    MISUSE("illegal address: device %d cannot use %zu bytes at %#llx", context->device, work->bytes,
           work->address);
    work->action = SIM_FAULT;
    work->bytes = work->hops = 0;
  }
  operation->target = uses_of_range(operation, work->address, work->bytes);
}

static CUresult submit_kernel(Stream *stream, Command command) {
  sim_work *work = &command.work;
  REQUIRE(work->action != SIM_STORE || work->bytes == sizeof work->pointer);
  TRY(context_grow_stack(stream->context, work->stack_bytes));
  if (work->address - SIM_IN_VARIABLE < SIM_VARIABLE_BYTES) {
    CUdeviceptr variable = 0;
    TRY(variable_find(stream->context, &variable));
    work->address += variable - SIM_IN_VARIABLE;
  }
  Operation *operation = queue_append(stream->queue, &command, stream_dependencies(stream));
  bool has_slot = work->hops && range_is_usable(work->address, 8, stream->context, false);
  if (has_slot) operation->source = uses_of_range(operation, work->address, 8);
  if (!has_slot || (operation == stream->queue->first && marks_passed(&operation->after)))
    kernel_resolve(operation);
  queue_start(operation);
  return CUDA_SUCCESS;
}

static Uses uses_of(Operation *operation, CUdeviceptr address, bool is_source) {
  uint64_t bytes = operation->command.work.bytes;
  return is_pageable(address) ? uses_of_host(operation, address, bytes, is_source)
                              : uses_of_range(operation, address, bytes);
}

CUresult submit(Stream *stream, const Command *command) {
  if (stream->capture) {
    TRY(graph_validate(command));
    capture_record(stream, command);
    return CUDA_SUCCESS;
  }
  if (command->kind == KERNEL) return submit_kernel(stream, *command);
  TRY(check_ranges(command));
  Operation *operation = queue_append(stream->queue, command, stream_dependencies(stream));
  operation->target = uses_of(operation, command->work.address, false);
  if (command->kind == COPY) operation->source = uses_of(operation, command->source, true);
  queue_start(operation);
  return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, bool has_threads, CUstream handle, void **parameters) {
  Stream *stream = NULL;
  TRY(stream_usable(handle, &stream));
  while (stream->context->root->freeing && !stream->capture) {
    block();
    TRY(stream_usable(handle, &stream));
  }
  Command command;
  TRY(kernel_command(function, parameters, &command));
  REQUIRE(has_threads);
  return submit(stream, &command);
}

SIM_API CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset,
                                    size_t *bytes) {
  ENTER(cuFuncGetParamInfo);
  if (!getenv("SIM_PARAMETERS")) return CUDA_ERROR_NOT_SUPPORTED;
  REQUIRE(function != sim_bare_function());
  if (function != sim_function()) return CUDA_ERROR_INVALID_HANDLE;
  REQUIRE(!index && offset && bytes);
  *offset = 0;
  *bytes = sizeof(sim_work);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset,
                                      size_t *bytes) {
  ENTER(cuKernelGetParamInfo);
  if (!getenv("SIM_PARAMETERS")) return CUDA_ERROR_NOT_SUPPORTED;
  if ((CUfunction)kernel != sim_wide_kernel()) return CUDA_ERROR_INVALID_HANDLE;
  REQUIRE(index <= SIM_WIDE_WORDS && offset && bytes);
  *offset = index * sizeof(uint64_t);
  *bytes = index < SIM_WIDE_WORDS ? sizeof(uint64_t) : sizeof(sim_work);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                unsigned grid_z, unsigned block_x, unsigned block_y,
                                unsigned block_z, unsigned shared_bytes, CUstream stream,
                                void **parameters, void **extra) {
  ENTER(cuLaunchKernel);
  (void)shared_bytes;
  if (is_inspector(function)) {
    REQUIRE(parameters && grid_z * block_y * block_z == 1);
    TRY(stream_usable(stream, &stream));
    return inspector_submit(stream, function, (unsigned[]){grid_x, grid_y}, block_x, *parameters);
  }
  REQUIRE(!extra || (!parameters && *extra == CU_LAUNCH_PARAM_BUFFER_POINTER));
  return launch(function, grid_x && grid_y && grid_z && block_x && block_y && block_z, stream,
                extra ? extra + 1 : parameters);
}

SIM_API CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                           unsigned grid_z, unsigned block_x, unsigned block_y,
                                           unsigned block_z, unsigned shared_bytes, CUstream stream,
                                           void **parameters) {
  ENTER(cuLaunchCooperativeKernel);
  (void)shared_bytes;
  return launch(function, grid_x && grid_y && grid_z && block_x && block_y && block_z, stream,
                parameters);
}

SIM_API CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function,
                                  void **parameters, void **extra) {
  ENTER(cuLaunchKernelEx);
  REQUIRE(shape && !extra);
  bool has_threads = shape->gridDimX && shape->gridDimY && shape->gridDimZ && shape->blockDimX &&
                     shape->blockDimY && shape->blockDimZ;
  return launch(function, has_threads, shape->hStream, parameters);
}

SIM_API CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *launches, unsigned count,
                                                      unsigned flags) {
  ENTER(cuLaunchCooperativeKernelMultiDevice);
  (void)flags;
  REQUIRE(launches && count);
  for (const CUDA_LAUNCH_PARAMS *one = launches; one < launches + count; one++)
    TRY(launch(one->function, one->gridDimX && one->blockDimX, one->hStream, one->kernelParams));
  return CUDA_SUCCESS;
}

SIM_API CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
  ENTER(cuLaunchHostFunc);
  REQUIRE(function);
  TRY(stream_usable(stream, &stream));
  return submit(stream, &(Command){.kind = HOST_CALL, .function = function, .argument = argument});
}

SIM_API CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void *argument,
                                     unsigned flags) {
  ENTER(cuStreamAddCallback);
  Stream *stream = NULL;
  REQUIRE(callback && flags == 0);
  TRY(stream_usable(handle, &stream));
  if (stream->capture)
    return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return submit(
      stream,
      &(Command){.kind = HOST_CALL, .callback = callback, .stream = handle, .argument = argument});
}

bool sim_is_mapped(CUdeviceptr address) {
  LOCK();
  return range_is_usable(address, 1, NULL, false);
}
