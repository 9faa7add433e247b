/* The real driver's entry points, and the declarations of the hooks that stand in for them.
 *
 * The library starts at the first hooked call or lookup that finds the driver loaded. It never
 * loads the driver itself and never calls cuInit. */
#pragma once

#include "shim/entry_points.h"

#include <stdatomic.h>
#include <stdbool.h>

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define AS_NOTHING(symbol, parameters)
#define AS_FIELD(symbol, parameters) CUresult(*symbol) parameters;
#define AS_EXPORT(symbol, parameters)                                                              \
  __attribute__((visibility("default"))) CUresult hook_##symbol parameters __asm__(#symbol);
// NOLINTEND(bugprone-macro-parentheses)

/* For a hooked function, this is the next preload's version if there is one. */
struct driver {
  ENTRY_POINTS(AS_FIELD, AS_FIELD)
};

ENTRY_POINTS(AS_EXPORT, AS_NOTHING)

enum shim_state {
  SHIM_UNSTARTED,
  SHIM_ACTIVE,
  SHIM_PASSIVE, /* every hook forwards: GPUSHIM_MODE=off, an old driver, or a forked child */
};

extern _Atomic enum shim_state shim_state;
extern struct driver driver_table; /* constant once started */

/* Starts the library if the driver is loaded. Returns its table, or one whose calls all fail. */
const struct driver *driver_load(void);

/* In the child, which starts again if another thread was in the midst of that. */
void driver_after_fork(void);

static inline const struct driver *driver(void) {
  bool started = atomic_load_explicit(&shim_state, memory_order_acquire) != SHIM_UNSTARTED;
  return started ? &driver_table : driver_load();
}

static inline bool shim_is_active(void) {
  return atomic_load_explicit(&shim_state, memory_order_acquire) == SHIM_ACTIVE ||
         (driver() == &driver_table && shim_state == SHIM_ACTIVE);
}

/* What a function that the driver lacks points to. */
CUresult driver_lacks_it(void);

typedef void (*any_function)(void);
#define DRIVER_HAS(symbol) ((any_function)driver()->symbol != (any_function)driver_lacks_it)

/* The number of the hook with this name, or -1. */
int driver_find_hook(const char *name);

/* The address to give `caller` for one that a lookup has found: its hook, or else the same. */
void *driver_swap(void *address, const void *caller);

/* Whether `address` is that hook, and stands for a function that is not there. */
bool driver_hook_is_hollow(int hook, const void *address);
