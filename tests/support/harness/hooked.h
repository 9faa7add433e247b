/* Each hooked function as call_<symbol>, since cuda.h hides most of them. */
#pragma once

#include "shim/driver/entry_points.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list
#define DECLARE(symbol, parameters) CUresult call_##symbol parameters __asm__(#symbol);
#define LEAVE_OUT(symbol, parameters)
ENTRY_POINTS(DECLARE, LEAVE_OUT)

/* The hook of one that the simulated driver lacks, which can be neither linked nor found by dlsym.
 */
#define HOOK(symbol)                                                                               \
  (__extension__({                                                                                 \
    extern __typeof__(call_##symbol) weak_##symbol __asm__(#symbol) __attribute__((weak));         \
    weak_##symbol;                                                                                 \
  }))
