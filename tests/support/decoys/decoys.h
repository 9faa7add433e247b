/* The library with decoys is the real one's object files, made to page as hard as it can.
 *
 * Wherever a page is unmapped, another frame takes its place. So a kernel that reaches a page which
 * gpushim did not foresee reads other data, and on a real card there is no fault. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* While it is armed, every page that can go away does so before each call that queues work, and
 * between the mapping and the grant of new pages. Returns how many pages have been unmapped since
 * the last call of this. */
__attribute__((visibility("default"))) unsigned decoys_arm(bool is_armed);

/* Puts the page at this address in place during a pause, while every other page tries to leave. */
__attribute__((visibility("default"))) void decoys_lower(uint64_t address);

/* From now on, calls seem to arrive at the start of each pause, and to hold every page that can go
 * away while they wait at the gate. */
__attribute__((visibility("default"))) void decoys_crowd_pauses(void);
