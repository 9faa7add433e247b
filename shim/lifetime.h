/* The library's part in the life of the process: its start, its background thread, fork and exit.
 */
#pragma once

#include <stdbool.h>

/* At the first use of CUDA, after the options are read. False if the library must stay out. */
bool lifetime_begin(void);

/* After each new device or context, when the driver is known to be running. */
void lifetime_watch(void);
