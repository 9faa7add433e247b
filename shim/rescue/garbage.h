/* PyTorch's tensors that only reference cycles hold, where they cannot be collected during the call
 * that needs their memory. The main thread collects them at its next instruction of Python. */
#pragma once

#include "shim/rescue/rescue.h"

/* Their bytes, for the last try of a page of an expandable segment. PyTorch holds its lock, which
 * freeing one would need, so they are only counted: anew, unless the last count covers `wanted`. */
uint64_t garbage_count(struct rescue *rescue, uint64_t wanted);

/* For the background thread. Collects what was counted if the main thread does not get to it.
 *
 * A job that may spill comes to no error. There, a collection is due whenever its tensors reach a
 * mark while some are on the host, and one that frees little raises the mark. */
void garbage_tick(struct device *device);
