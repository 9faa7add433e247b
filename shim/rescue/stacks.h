/* The driver grows the stacks of all of a context's GPU threads when a kernel needs it, and never
 * shrinks them again. The ladder's flush step takes that memory back. */
#pragma once

#include "shim/cuda/context.h"

/* Call when the program sets the context's CU_LIMIT_STACK_SIZE. */
void stacks_note_limit(const struct context *context, size_t bytes);

/* Shrinks the stacks to the size that the program set, or to the default, if the device can be
 * paused within 50 ms. The next kernel that needs more gets it again. True if they shrank. */
bool stacks_shrink(struct context *context);
