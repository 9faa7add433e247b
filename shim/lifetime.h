/* The background thread, and the exit. */
#pragma once

/* After each new device or context, when the driver is known to be running. */
void lifetime_watch(void);
