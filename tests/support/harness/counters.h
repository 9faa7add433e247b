/* gpushim's own figures for device 0, read as a program would. */
#pragma once

#include "include/gpushim.h"
#include "tests/support/harness/case.h"

static inline struct gpushim_counters counters(void) {
  struct gpushim_counters now;
  EXPECT(gpushim_read_counters(0, &now));
  return now;
}
