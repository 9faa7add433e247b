/* Making way: the background thread notices when the process is idle, tells the others what it
 * would give up, and gives it up when one of them asks or GPUSHIM_SLEEP_AFTER has passed. */
#pragma once

#include "shim/cuda/device.h"

/* At each tick, before the counters are published. */
void way_tick(struct device *device);

/* After a tick or a ring, and then every WAY_INTERVAL for as long as it returns true. */
bool way_serve(struct device *device);

#define WAY_INTERVAL (MILLISECOND / 2)
