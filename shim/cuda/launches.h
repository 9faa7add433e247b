/* Tells the pools which addresses a kernel's arguments name, so that they can move its pages. */
#pragma once

#include "shim/cuda/device.h"

/* Set for good once some device's pages can move. */
extern atomic_bool follows_launches;

void launch_inspect(CUfunction function, unsigned shared_bytes, void **parameters, void **extra);

/* Call it outside the gate: it may pause the device. */
static inline void launch_prepare(CUfunction function, unsigned shared_bytes, void **parameters,
                                  void **extra) {
  if (atomic_load_explicit(&follows_launches, memory_order_relaxed))
    launch_inspect(function, shared_bytes, parameters, extra);
}

/* Before code is unloaded, since the driver reuses the handles of its kernels. */
void launches_forget_kernels(void);
