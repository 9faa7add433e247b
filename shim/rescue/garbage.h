/* Tensors that only reference cycles hold. A collection runs the program's finalisers, which may
 * need the allocator's lock and a thread of the program's own. So the call that lacks their memory
 * only counts them, and the main thread collects them at its next instruction of Python. */
#pragma once

#include "shim/rescue/rescue.h"

/* Their bytes if those are at least `wanted`, or else 0. A count takes about as long as a
 * collection, so a recent one is used again. */
uint64_t garbage_count(struct rescue *rescue, uint64_t wanted);

/* Has the main thread collect them. */
void garbage_collect_soon(struct device *device);

/* For the background thread. A job that may spill comes to no error. There, a collection is due
 * whenever its tensors reach a mark while some are on the host, and one that frees little raises
 * the mark. */
void garbage_tick(struct device *device);
