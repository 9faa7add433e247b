/* What every hook needs. A hook may be the library's first call, so it reaches the driver through
 * driver(), and only forwards unless shim_is_active(). */
#pragma once

#include "shim/cuda/gate.h"
#include "shim/driver/driver.h"
#include "shim/start.h"

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define AS_NOTHING(symbol, parameters)
#define AS_EXPORT(symbol, parameters)                                                              \
  __attribute__((visibility("default"))) CUresult hook_##symbol parameters __asm__(#symbol);
// NOLINTEND(bugprone-macro-parentheses)

ENTRY_POINTS(AS_EXPORT, AS_NOTHING)

/* Without a driver in the process, every call in the result fails. */
static inline const struct driver *driver(void) {
  return shim_start() == SHIM_UNSTARTED ? &driver_absent : &driver_table;
}

static inline bool shim_is_active(void) { return shim_start() == SHIM_ACTIVE; }

/* The whole body of a hook that only passes the gate. */
#define RETURN_THROUGH_GATE(symbol, kind, stream, ...)                                             \
  do {                                                                                             \
    if (!shim_is_active()) return driver()->symbol(__VA_ARGS__);                                   \
    gate_enter(kind, stream);                                                                      \
    CUresult result = driver_table.symbol(__VA_ARGS__);                                            \
    gate_leave();                                                                                  \
    return result;                                                                                 \
  } while (false)

/* The whole body of a hook that only adds the ladder. `where` has fields of struct call. */
#define RETURN_WITH_RESCUE(symbol, where, ...)                                                     \
  RETURN_ATTEMPT_WITH_RESCUE(symbol, where, driver()->symbol(__VA_ARGS__))

/* The same, where an attempt is more than the driver's call. */
#define RETURN_ATTEMPT_WITH_RESCUE(symbol, where, attempt)                                         \
  do {                                                                                             \
    CUresult result = (attempt);                                                                   \
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !shim_is_active()) return result;                    \
    struct rescue rescue;                                                                          \
    rescue_begin(&rescue, (struct call){.function = #symbol, where});                              \
    while (rescue_again(&rescue, result)) result = (attempt);                                      \
    return result;                                                                                 \
  } while (false)

#define ON_STREAM(handle) .stream = (handle)
#define ON_DEVICE(ordinal) .device = device_get(ordinal)
#define IN_CONTEXT .stream = NULL
#define FOR_HOST .for_host = true
