/* Finds the possible pointers among a kernel launch's arguments. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Adds a launch's words to `usage`. `function` may be a CUfunction or a CUkernel, and the other
 * arguments are those of cuLaunchKernel. */
void arguments_read(struct usage *usage, CUfunction function, unsigned shared_bytes,
                    void **parameters, void **extra);
