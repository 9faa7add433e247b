/* The library with decoys is the real one's object files, made to page as hard as it can.
 *
 * Wherever a page is unmapped, another frame takes its place. So a kernel that reaches a page which
 * gpushim did not foresee reads other data, and on a real card there is no fault. */
#pragma once

#include <stdbool.h>

/* While it is armed, every page that can go away does so before each call that queues work. Returns
 * how many pages have been unmapped since the last call of this. */
__attribute__((visibility("default"))) unsigned decoys_arm(bool is_armed);
