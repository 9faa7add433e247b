/* The driver grows every thread's stack for a kernel that needs it, and never shrinks it again. */
#pragma once

#include "shim/cuda/context.h"

/* The program has set the stack size of the context. */
void stacks_note_limit(const struct context *context, size_t bytes);

/* Takes the stacks back to what the program set, if the device comes to rest soon. The next kernel
 * that needs more gets it again. True if they shrank. */
bool stacks_shrink(struct context *context);
