/* Detects whether a job's memory keeps growing. Time is cut into equal windows, which are merged in
 * pairs when the array is full. Each keeps its least sample, so that memory which a step takes and
 * gives back does not count. The caller serialises calls. */
#pragma once

#include <stdint.h>

enum { GROWTH_WINDOWS = 16 };

/* Starts as all zero. */
struct growth {
  uint64_t floors[GROWTH_WINDOWS];
  unsigned count;
  uint64_t opened, length; /* in ns: when the last window opened, and how long a window is */
};

struct rise {
  /* Growth by `bytes` within `ns`. Both are 0 unless the least sample rose all through the last
   * GROWTH_WINDOWS / 2 closed windows. */
  uint64_t bytes, ns;
};

void growth_sample(struct growth *growth, uint64_t bytes, uint64_t now);
struct rise growth_rise(const struct growth *growth);
