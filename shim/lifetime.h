/* The library's part in the life of the process: its start, its background thread, fork and exit.
 */
#pragma once

#include <stdbool.h>

/* Before the library takes its first lock, so that no fork can leave one held in the child. */
void lifetime_prepare(void);

/* At the first use of CUDA, after the options are read. False if the library must stay out. */
bool lifetime_begin(void);

/* After each new device or context, when the driver is known to be running. */
void lifetime_watch(void);
