/* The program's reclaim callbacks. gpushim.h states what they are promised. */
#pragma once

#include "include/gpushim.h"

#include <stdbool.h>
#include <stdint.h>

enum { CALLBACKS_MAX = 64 };

/* Returns a handle, which is never 0 and never used twice; or 0 if the table is full. */
uint64_t callbacks_add(gpushim_reclaim_callback function, void *user);
/* False for an unknown handle. If another thread is running the callback, waits until it
 * returns. */
bool callbacks_remove(uint64_t handle);
bool callbacks_exist(void);

/* Calls each callback that was registered before this call began; true if there was any. Only one
 * thread may be in this function at a time. */
bool callbacks_run(int device, uint64_t bytes);

void callbacks_after_fork(void);
