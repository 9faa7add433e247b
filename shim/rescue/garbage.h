/* Garbage is tensors that only Python's reference cycles hold. A collection runs the program's
 * finalisers, which may need the allocator's lock and one of the program's own threads. So a call
 * that runs out of memory only counts the garbage, and the main thread collects it at its next
 * Python instruction. */
#pragma once

#include "shim/rescue/rescue.h"

/* The bytes of garbage if there are at least `wanted`, or else 0. A nonzero result makes a
 * collection due. Counting takes about as long as a collection, so a recent count is reused. */
uint64_t garbage_count(struct rescue *rescue, uint64_t wanted);

/* Has the main thread run the garbage collector. Does not wait. */
void garbage_collect_soon(struct device *device);

/* For the background thread: requests the collections that are due. A job that may spill gets no
 * error that would trigger one. So for such a job, one is also due when some data is on the host
 * and its tensors exceed a mark at two ticks in a row. A collection that frees less than an eighth
 * of the tensors raises the mark. */
void garbage_tick(struct device *device);
