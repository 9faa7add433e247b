/* Making way: the background thread notices when the process is idle, tells the others what it
 * would give up, and gives it up when one of them asks or GPUSHIM_SLEEP_AFTER has passed. */
#pragma once

#include "shim/cuda/device.h"

/* Updates the process's presence, and starts the sleep that GPUSHIM_SLEEP_AFTER asks for. Call at
 * each tick, before the counters are published. */
void way_tick(struct device *device);

/* Works on the current ask, or takes the next one; false if there is none. Call after a tick or
 * after neighbours_listen was rung, and then every WAY_INTERVAL for as long as it returns true. */
bool way_serve(struct device *device);

#define WAY_INTERVAL (MILLISECOND / 2)
