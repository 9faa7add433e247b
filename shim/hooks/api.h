/* The symbols that include/gpushim.h looks up in the library. They may be called before any CUDA
 * call, and with GPUSHIM_MODE=off. */
#pragma once

#include "include/gpushim.h"

#pragma GCC visibility push(default)
int gpushim_v1_active(void);
uint64_t gpushim_v1_add_reclaim_callback(gpushim_reclaim_callback callback, void *user);
int gpushim_v1_remove_reclaim_callback(uint64_t handle);
uint64_t gpushim_v1_trim(int device);
int gpushim_v1_read_counters(int device, struct gpushim_counters *counters, size_t size);
#pragma GCC visibility pop
