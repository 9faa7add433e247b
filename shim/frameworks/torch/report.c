/* Interposes c10::reportMemoryUsageToProfiler, which PyTorch calls under its allocator's lock for
 * every tensor that it allocates or frees. The real function feeds PyTorch's profiler, so it is
 * always called, whatever state gpushim is in. */
#include "shim/frameworks/exports.h"
#include "shim/frameworks/torch/tensors.h"

#include <string.h>

#define SYMBOL "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

enum { C10_CUDA = 1 };

struct c10_device {
  int8_t type, index;
};

typedef void reporter(void *address, int64_t bytes, size_t allocated, size_t reserved,
                      struct c10_device where);

__attribute__((visibility("default"))) reporter hook_report_memory __asm__(SYMBOL);

static reporter *real_reporter(void) {
  static void *_Atomic found;
  void *address = found;
  if (!address) found = address = export_after_ours(SYMBOL);
  reporter *function = NULL;
  memcpy((void *)&function, (const void *)&address, sizeof address);
  return function;
}

void hook_report_memory(void *address, int64_t bytes, size_t allocated, size_t reserved,
                        struct c10_device where) {
  struct device *device = where.type == C10_CUDA ? device_find(where.index) : NULL;
  if (device)
    torch_note_tensor(device,
                      &(struct tensor_report){(uintptr_t)address, bytes, allocated, reserved});
  reporter *real = real_reporter();
  if (real) real(address, bytes, allocated, reserved, where);
}
