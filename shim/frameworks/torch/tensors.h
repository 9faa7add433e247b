/* PyTorch's word of each tensor, which makes its cache transparent. The sum of the tensors is
 * checked against PyTorch's own at every report; once they differ, the device's are unknown. */
#pragma once

#include "shim/cuda/device.h"

struct tensor_report {
  uint64_t address;
  int64_t bytes;                /* negative for a free */
  uint64_t allocated, reserved; /* PyTorch's totals for the device, afterwards */
};

/* Under PyTorch's lock for that device. */
void torch_note_tensor(struct device *device, const struct tensor_report *report);
