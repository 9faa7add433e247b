/* The library's background thread, and what the library does when the process exits. */
#pragma once

/* Registers the exit handler and starts the background thread, unless that is done. Call it after
 * each new device or context, when the driver is known to be running. */
void lifetime_watch(void);
