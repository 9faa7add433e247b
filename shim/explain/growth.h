/* Whether a job's memory keeps growing. Time is cut into windows that double in length, and each
 * keeps its least sample, so that what a step takes and gives back does not count. The caller
 * serialises calls. */
#pragma once

#include <stdint.h>

enum { GROWTH_WINDOWS = 16 };

/* Starts as all zero. */
struct growth {
  uint64_t floors[GROWTH_WINDOWS];
  unsigned count;
  uint64_t opened, length; /* of the last window, in ns */
};

struct rise {
  uint64_t bytes, ns; /* both 0 unless it has grown all through the job's recent past */
};

void growth_sample(struct growth *growth, uint64_t bytes, uint64_t now);
struct rise growth_rise(const struct growth *growth);
