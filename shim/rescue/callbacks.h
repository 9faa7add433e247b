/* The program's reclaim callbacks. gpushim.h states what they are promised. */
#pragma once

#include "include/gpushim.h"

#include <stdbool.h>
#include <stdint.h>

enum { CALLBACKS_MAX = 64 };

/* A handle is never 0 and never used twice. Returns 0 if the table is full. */
uint64_t callbacks_add(gpushim_reclaim_callback function, void *user);
bool callbacks_remove(uint64_t handle);
bool callbacks_exist(void);

/* Calls those that were registered before it began; true if there was one. Only one thread may be
 * in here at a time. */
bool callbacks_run(int device, uint64_t bytes);

void callbacks_after_fork(void);
