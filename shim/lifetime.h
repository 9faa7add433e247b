/* The library's background thread, and what the library does when the process exits. */
#pragma once

/* After each new device or context, when the driver is known to be running. */
void lifetime_watch(void);
