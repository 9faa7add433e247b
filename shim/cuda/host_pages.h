/* Pages that cuMemCreate makes in host memory. Each counts in host_room.h from its creation to its
 * release. Thread-safe. */
#pragma once

#include "shim/driver/driver.h"

#include <stdint.h>

/* Creates a page on the NUMA node nearest to the card, or else on another with room. The caller
 * must have checked host_room_now. */
bool host_page_create(CUdevice device, uint64_t bytes, uint64_t *handle);

/* STATUS_DECLINED for a handle that host_page_create did not give. */
int host_page_release(uint64_t handle);
