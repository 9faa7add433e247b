/* The driver's host pages, counted from their creation to their release. Thread-safe. */
#pragma once

#include "shim/driver/driver.h"

#include <stdint.h>

/* As near to the card as there is room. Does not ask host_room_now: the caller has. */
bool host_page_create(CUdevice device, uint64_t bytes, uint64_t *handle);

/* STATUS_DECLINED for a handle that host_page_create did not give. */
int host_page_release(uint64_t handle);
