/* Texts that say what using host memory has cost a job, and what would be faster. They depend on
 * the counters alone, so the library and `gpushim run` say the same. */
#pragma once

#include "shim/base/counters.h"

struct cost_text {
  char text[900];
};

static inline bool cost_is_due(const struct counters *counters) { return counters->peak_spilled; }

/* How long the card has waited for the bus. The waits of several streams can overlap, so the sum is
 * capped at `run_ns`. */
uint64_t cost_wait_ns(const struct counters *counters);

/* "the card waited 3.0 s for the bus, 25% of the run", or empty if it waited under 1 ms. */
struct cost_text cost_wait(const struct counters *counters);

/* One line: the job's peak need beside what it had of the card, the host memory that it took, and
 * the card's wait. */
struct cost_text cost_answer(int device, const struct counters *counters);

/* A warning for a running job. Empty until the card has waited 5 s and over half of the run. */
struct cost_text cost_warning(int device, const struct counters *counters);

/* At most two suggestions. Empty if waiting made the job's later steps at most a tenth longer. */
struct cost_text cost_advice(const struct counters *counters);
