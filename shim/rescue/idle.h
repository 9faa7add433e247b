/* A process that does nothing empties its frameworks' caches for a neighbour that waits. */
#pragma once

#include "shim/cuda/device.h"

/* For the background thread, on each of its looks at a waiting neighbour. */
void idle_flush(struct device *device);
