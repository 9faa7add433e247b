/* The effect of an operation, applied when it retires. A faulted context runs no more work. */
#include "tests/support/sim/driver.h"

static void fill(const Uses *target, uint32_t pattern) {
  for (size_t i = 0; i < target->count; i++) {
    const Use *use = &target->items[i];
    memory_fill(use->region->memory, use->offset, use->bytes, pattern);
  }
}

static void copy(const Uses *target, const Uses *source) {
  const Use *from = source->items;
  uint64_t read = 0;
  for (size_t i = 0; i < target->count; i++) {
    const Use *to = &target->items[i];
    for (uint64_t written = 0; written < to->bytes;) {
      if (read == from->bytes) {
        from++;
        read = 0;
      }
      uint64_t part = smaller(to->bytes - written, from->bytes - read);
      memory_copy(to->region->memory, to->offset + written, from->region->memory,
                  from->offset + read, part);
      written += part;
      read += part;
    }
  }
}

static CUresult run_kernel(const sim_work *work, const Uses *target) {
  if (work->action == SIM_FAULT) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (work->action == SIM_PAINT) fill(target, work->value * 0x01010101U);
  if (work->action == SIM_STORE) {
    CUdeviceptr pointer = work->pointer;
    memory_copy(target->items->region->memory, target->items->offset,
                &(Memory){.host = (uint8_t *)&pointer}, 0, sizeof pointer);
  }
  for (size_t i = 0; work->action == SIM_CHECK && i < target->count; i++) {
    const Use *use = &target->items[i];
    if (memory_holds(use->region->memory, use->offset, use->bytes, work->value)) continue;
    MISUSE("wrong contents: %zu bytes at %#llx of owner %lu are not all %#x", work->bytes,
           work->address, work->owner, (unsigned)work->value);
    return CUDA_ERROR_ASSERT;
  }
  return CUDA_SUCCESS;
}

void execute(Operation *operation) {
  const Command *command = &operation->command;
  Context *root = operation->mark.queue->context->root;
  if (command->kind == FREE) block_free_retired(operation->freed);
  if (command->kind == INSPECT) inspector_run(command->round, root->fault);
  if (operation->stamp) operation->stamp->ns = now_ns();
  stamp_release(operation->stamp);
  if (root->fault) return;
  if (command->kind == KERNEL && command->work.hops) kernel_resolve(operation);
  if (command->kind == KERNEL) root->fault = run_kernel(&command->work, &operation->target);
  if (command->kind == FILL) fill(&operation->target, command->pattern);
  if (command->kind == COPY) copy(&operation->target, &operation->source);
}

bool value_arrived(const Operation *operation) {
  const Use *use = operation->target.items;
  const Memory *memory = use->region->memory;
  uint32_t wanted = operation->command.pattern;
  uint32_t value = 0;
  if (memory->host)
    value = __atomic_load_n((const uint32_t *)(const void *)(memory->host + use->offset),
                            __ATOMIC_ACQUIRE);
  else
    memory_copy(&(Memory){.host = (uint8_t *)&value}, 0, memory, use->offset, sizeof value);
  switch (operation->command.flags & ~(unsigned)CU_STREAM_WAIT_VALUE_FLUSH) {
  case CU_STREAM_WAIT_VALUE_EQ:
    return value == wanted;
  case CU_STREAM_WAIT_VALUE_AND:
    return (value & wanted) != 0;
  case CU_STREAM_WAIT_VALUE_NOR:
    return ~(value | wanted) != 0;
  default:
    return (int32_t)(value - wanted) >= 0;
  }
}
