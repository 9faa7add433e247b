/* Access to the devices by ordinal, for modules that know no CUDA type. Every function here takes
 * the pool's locks. */
#pragma once

#include "shim/base/counters.h"

/* False if the process has not used the device. */
bool device_describe(int ordinal, struct card *card, struct counters *counters);

/* Gives the device's idle memory back to the driver and returns how many bytes that was. `ordinal`
 * is below DEVICES_MAX, or -1 for all. A device that the process has not used gives 0. */
uint64_t device_trim(int ordinal);
/* As device_trim, and also gives back the idle parts of long pages, if the device falls quiet
 * within 20 ms. Then releases the host pages that were kept for later moves. */
uint64_t device_compact(int ordinal);
