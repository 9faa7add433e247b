/* The background thread empties the frameworks' caches for a waiting neighbour, and to end a
 * cover. */
#pragma once

#include "shim/cuda/device.h"

/* Call at each tick. While host pages cover for a framework's cache (cover.h), this empties the
 * cache at growing intervals, so that its old segments are freed and the host pages with them. It
 * also runs garbage_tick. */
void idle_drain_cache(struct device *device);

/* Call whenever a neighbour is found waiting for the card. Empties the caches only if this process
 * has allocated nothing for 150 ms and has no work queued, and then at most every 5 s while it
 * stays so. */
void idle_flush(struct device *device);
