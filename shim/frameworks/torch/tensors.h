/* PyTorch reports each tensor that it allocates or frees, which shows the pool which parts of
 * PyTorch's cache are in use. The sum of the tensors is checked against PyTorch's own at every
 * report. Once they differ, that device's tensors count as unknown. */
#pragma once

#include "shim/cuda/device.h"

struct tensor_report {
  uint64_t address;
  int64_t bytes;                /* negative for a free */
  uint64_t allocated, reserved; /* PyTorch's totals for the device, afterwards */
};

/* Under PyTorch's lock for that device. */
void torch_note_tensor(struct device *device, const struct tensor_report *report);
