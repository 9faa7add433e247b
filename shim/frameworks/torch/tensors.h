/* PyTorch reports each tensor that it allocates or frees, which shows the pool which parts of
 * PyTorch's cache are in use. At every report, the sum of the tensors is checked against PyTorch's
 * own total. Once the two differ, that device's tensors count as unknown. */
#pragma once

#include "shim/cuda/device.h"

struct tensor_report {
  uint64_t address;
  int64_t bytes;                /* negative for a free */
  uint64_t allocated, reserved; /* PyTorch's totals for the device, afterwards */
};

/* The caller holds PyTorch's allocator lock for that device, which serialises the calls. */
void torch_note_tensor(struct device *device, const struct tensor_report *report);
