/* Tells the pools which addresses a kernel's arguments name, so that they can move its pages. */
#pragma once

#include "shim/cuda/device.h"

/* Set for good once some device's pages can move. */
extern atomic_bool follows_launches;

/* Call it only if that is set, and outside the gate: it may pause the device. */
void launch_inspect(CUfunction function, uint64_t threads, unsigned shared_bytes, void **parameters,
                    void **extra);

/* Before code is unloaded, since the driver reuses the handles of its kernels. */
void launches_forget_kernels(void);
