/* The devices by ordinal, for modules that know no CUDA type. Both calls take the pool's locks. */
#pragma once

#include "shim/base/counters.h"

/* False if the process has not used the device. */
bool device_describe(int ordinal, struct card *card, struct counters *counters);

/* Gives the device's idle memory back to the driver and returns how many bytes that was. `ordinal`
 * is below DEVICES_MAX, or -1 for all. The process may not have used the device. */
uint64_t device_trim(int ordinal);
/* The same, and the idle parts of long pages too, if the device falls quiet within 20 ms. */
uint64_t device_compact(int ordinal);
