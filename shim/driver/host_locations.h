/* Whether cuMemCreate can make pages in host memory, and on which NUMA node. Needs no context. */
#pragma once

#include "shim/base/host_memory.h"
#include "shim/driver/driver.h"

#include <stdint.h>

/* Whether the driver's attributes promise host pages. They take no account of what this process is
 * allowed to do. */
bool host_pages_are_offered(CUdevice device);

/* Creates one host page as a test, and releases it. True if creating it failed with any error but
 * out-of-memory. */
bool host_pages_are_refused(CUdevice device);
/* Releases the page of host_pages_are_refused, if the driver failed to release it then. */
void host_locations_trim(void);

/* Creates a host page. The locations, in order, are the NUMA node nearest to the card, the
 * process's other nodes, and whichever the kernel chooses. Each is tried once, going round from
 * index `*start` (0 is the nearest), which is set to the one that worked. If none works and any was
 * full, the result is CUDA_ERROR_OUT_OF_MEMORY. */
CUresult host_locations_create(CUdevice device, uint64_t bytes, unsigned *start,
                               CUmemGenericAllocationHandle *handle);
