/* The failure that the tests start from. */
#pragma once

#include "shim/explain/failure.h"

/* Alone on a 16 GiB card with 14 GiB live, the process asks for 2 GiB. */
static inline struct failure full_card(void) {
  return (struct failure){
      .function = "cuMemAlloc",
      .asked = 2 * GIB,
      .shortfall = GIB / 2,
      .library = 1,
      .can_spill = true,
      .card = {.name = "Test Card", .total = 16 * GIB},
      .counters = {.live = 14 * GIB, .held = 14 * GIB},
      .free = 3 * GIB / 2,
      .host_available = 100 * GIB,
      .live_by_library = {[1] = 13 * GIB, [2] = GIB},
      .steps = {[STEP_REUSE] = {.state = STEP_RAN},
                [STEP_RELEASE] = {.state = STEP_RAN, .duration = 3000000, .recovered = GIB},
                [STEP_WAIT] = {.state = STEP_OFF},
                [STEP_SPILL] = {.state = STEP_OFF}},
  };
}

/* The same, but other processes hold 9 GiB of it. */
static inline struct failure crowded_card(void) {
  struct failure failure = full_card();
  failure.counters.live = failure.counters.held = 5 * GIB;
  failure.live_by_library[1] = 4 * GIB;
  return failure;
}
