/* Finds the possible pointers among a kernel launch's arguments. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Takes either kind of handle, and the arguments as a launch does. */
void arguments_read(struct usage *usage, CUfunction function, unsigned shared_bytes,
                    void **parameters, void **extra);
