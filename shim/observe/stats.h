/* GPUSHIM_STATS: every used device's counters, as JSON (docs/formats.md). A reader sees a whole
 * file or none. Without the option these calls do nothing. They keep errno. */
#pragma once

enum { STATS_VERSION = 1 };

enum stats_reason { STATS_EXIT, STATS_OUT_OF_MEMORY };

/* Call at the first use of CUDA: it fixes where a relative path starts, and which run this is. */
void stats_open(void);

/* Replaces what this process wrote before. Only the first error gets a warning.
 * Calls device_describe, so hold none of the pool's locks. */
void stats_write(enum stats_reason reason);

/* Call in the child of a fork, which then writes a file of its own. */
void stats_after_fork(void);
