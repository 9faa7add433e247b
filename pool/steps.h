/* The ladder's steps, and what each did for one request. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum step { STEP_REUSE, STEP_RELEASE, STEP_DRAIN, STEP_FLUSH, STEP_WAIT, STEP_SPILL, STEPS };

enum step_fate {
  FATE_NOT_REACHED,
  FATE_RAN,
  FATE_OFF,
  FATE_SKIPPED, /* it could not have helped */
  FATE_TIMED_OUT,
};

struct step_report {
  enum step_fate fate;
  uint64_t started; /* ns */
  uint64_t duration;
  uint64_t recovered; /* bytes */
};

static inline bool step_ran(const struct step_report *report) {
  return report->fate == FATE_RAN || report->fate == FATE_TIMED_OUT;
}
