/* What every hook needs. A hook may be the library's first call, so it reaches the driver through
 * driver(), and only forwards unless shim_is_active(). */
#pragma once

#include "shim/cuda/gate.h"
#include "shim/cuda/paging/work.h"
#include "shim/driver/driver.h"
#include "shim/start.h"

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
/* Declares hook_<symbol> for each hooked row, exported under the driver's name for the function. */
#define AS_NOTHING(symbol, parameters)
#define AS_EXPORT(symbol, parameters)                                                              \
  __attribute__((visibility("default"))) CUresult hook_##symbol parameters __asm__(#symbol);
// NOLINTEND(bugprone-macro-parentheses)

ENTRY_POINTS(AS_EXPORT, AS_NOTHING)

/* A function call costs as much as the work of a warm allocation. So the parts of the usual path
 * are HOT, which inlines them, and rare paths are APART, which keeps them out of line. */
#define HOT __attribute__((always_inline)) static inline
#define APART __attribute__((noinline)) static

/* The table to call the driver through. With no driver in the process, every call in it fails. */
static inline const struct driver *driver(void) {
  return shim_start() == SHIM_UNSTARTED ? &driver_absent : &driver_table;
}

static inline bool shim_is_active(void) { return shim_start() == SHIM_ACTIVE; }

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
/* Defines `function`, which calls the driver's `symbol` inside the gate. `kind` and `queue` are
 * gate_enter's arguments; `declared` and `passed` are the parameter and argument lists, in
 * parentheses. The rare path is a tail call, so that the usual one need not save the arguments. */
#define DEFINE_GATED(function, symbol, kind, queue, declared, passed)                              \
  APART CUresult function##_in_full declared {                                                     \
    if (!shim_is_active()) return driver()->symbol passed;                                         \
    gate_enter(kind, queue);                                                                       \
    CUresult result = driver_table.symbol passed;                                                  \
    gate_leave();                                                                                  \
    return result;                                                                                 \
  }                                                                                                \
  inline CUresult function declared {                                                              \
    if (kind != GATE_QUEUES || !gate_enter_lightly(queue)) return function##_in_full passed;       \
    CUresult result = driver_table.symbol passed;                                                  \
    gate_leave_lightly();                                                                          \
    return result;                                                                                 \
  }

/* As DEFINE_GATED, but also tells the pools of the work, before the gate. The statement `before`
 * adds to `call.usage`, and `after` can read `result`. Both run only once work is followed. */
#define DEFINE_FOLLOWED(function, symbol, kind, work_kind, queue, declared, passed, before, after) \
  static inline CUresult gated_##symbol declared;                                                  \
  DEFINE_GATED(gated_##symbol, symbol, kind, queue, declared, passed)                              \
  APART CUresult followed_##symbol declared {                                                      \
    if (!shim_is_active()) return driver()->symbol passed;                                         \
    struct work_call call;                                                                         \
    work_open(&call, work_kind, (uintptr_t)hook_##symbol, queue);                                  \
    before;                                                                                        \
    CUresult result = work_begin(&call);                                                           \
    if (result == CUDA_SUCCESS) result = work_end(&call, gated_##symbol##_in_full passed);         \
    after;                                                                                         \
    return result;                                                                                 \
  }                                                                                                \
  inline CUresult function declared {                                                              \
    return work_is_followed() ? followed_##symbol passed : gated_##symbol passed;                  \
  }

/* Defines hook_<symbol> as DEFINE_FOLLOWED does, and climbs the ladder on out-of-memory. Each
 * attempt runs `before`, the gate and `after` again. */
#define DEFINE_FOLLOWED_AND_RESCUED(symbol, kind, work_kind, queue, declared, passed, before,      \
                                    after)                                                         \
  static inline CUresult attempt_##symbol declared;                                                \
  DEFINE_FOLLOWED(attempt_##symbol, symbol, kind, work_kind, queue, declared, passed, before,      \
                  after)                                                                           \
  APART CUresult rescue_##symbol declared {                                                        \
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;                                                    \
    RETURN_RESCUED(symbol, ON_STREAM(queue), attempt_##symbol passed);                             \
  }                                                                                                \
  CUresult hook_##symbol declared {                                                                \
    CUresult result = attempt_##symbol passed;                                                     \
    return result == CUDA_ERROR_OUT_OF_MEMORY ? rescue_##symbol passed : result;                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

/* The whole body of a hook that only adds the ladder. `where` sets a field of struct call, and is
 * one of ON_STREAM, ON_DEVICE, IN_CONTEXT and FOR_HOST. */
#define RETURN_WITH_RESCUE(symbol, where, ...)                                                     \
  RETURN_ATTEMPT_WITH_RESCUE(symbol, where, driver()->symbol(__VA_ARGS__))

/* The same, but each attempt evaluates the expression `attempt` in place of the driver's call. */
#define RETURN_ATTEMPT_WITH_RESCUE(symbol, where, attempt)                                         \
  do {                                                                                             \
    CUresult result = (attempt);                                                                   \
    RETURN_RESCUED(symbol, where, attempt);                                                        \
  } while (false)

/* The ladder's loop alone. The caller's variable `result` holds the result of the first attempt. */
#define RETURN_RESCUED(symbol, where, attempt)                                                     \
  if (result != CUDA_ERROR_OUT_OF_MEMORY || !shim_is_active()) return result;                      \
  struct rescue rescue;                                                                            \
  rescue_begin(&rescue, (struct call){.function = #symbol, where});                                \
  while (rescue_again(&rescue, result)) result = (attempt);                                        \
  return result

#define ON_STREAM(handle) .stream = (handle)
#define ON_DEVICE(ordinal) .device = device_get(ordinal)
#define IN_CONTEXT .stream = NULL
#define FOR_HOST .for_host = true
