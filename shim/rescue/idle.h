/* When the background thread empties the frameworks' caches. */
#pragma once

#include "shim/cuda/device.h"

/* For the background thread. While host pages cover for a cache, it empties that cache, ever
 * more rarely, so that its old segments go and the pages with them. It also runs garbage_tick. */
void idle_drain_cache(struct device *device);

/* For the background thread, on each of its looks at a waiting neighbour. Only a process that does
 * nothing is asked. */
void idle_flush(struct device *device);
