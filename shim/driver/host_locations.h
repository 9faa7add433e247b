/* Where the driver makes host pages, and whether it does. Needs no context. */
#pragma once

#include "shim/base/host_memory.h"
#include "shim/driver/driver.h"

#include <stdint.h>

/* By the driver's own word, which takes no account of what the process may do. */
bool host_pages_are_offered(CUdevice device);

/* Makes one page and releases it. A host that is only full does not refuse them. */
bool host_pages_are_refused(CUdevice device);
/* Releases that page, if the first try failed. */
void host_locations_trim(void);

/* The locations, in order, are the NUMA node nearest to the card, the process's other nodes, and
 * whichever the kernel chooses. Tries each once, going round from `*start`, which is 0 for the
 * nearest and becomes the one that worked. Out of memory if any was full and none worked. */
CUresult host_locations_create(CUdevice device, uint64_t bytes, unsigned *start,
                               CUmemGenericAllocationHandle *handle);
