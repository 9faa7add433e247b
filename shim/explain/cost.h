/* What using the host's memory has cost a job, and what would be faster, in words. These depend on
 * the counters alone, so the library and `gpushim run` say the same. */
#pragma once

#include "shim/base/counters.h"

struct cost_text {
  char text[900];
};

static inline bool cost_is_due(const struct counters *counters) { return counters->peak_spilled; }

/* How long the card has waited for the bus. Streams can wait together, so it is cut to the run. */
uint64_t cost_wait_ns(const struct counters *counters);

/* "the card waited 3.0 s for the bus, 25% of the run", or nothing if it has not. */
struct cost_text cost_wait(const struct counters *counters);

/* The job's need against the card, the host memory that it took, and the card's wait. */
struct cost_text cost_answer(int device, const struct counters *counters);

/* A line for the running job once it is mostly waiting, and nothing before that. */
struct cost_text cost_warning(int device, const struct counters *counters);

/* At most two suggestions. Nothing if waiting added less than a tenth to the job's time. */
struct cost_text cost_advice(const struct counters *counters);
