/* The real driver's functions. The library never loads the driver itself, and never calls cuInit.
 */
#pragma once

#include "shim/driver/entry_points.h"

#include <stdbool.h>

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and parameter lists
#define AS_FIELD(symbol, parameters) CUresult(*symbol) parameters;
// NOLINTEND(bugprone-macro-parentheses)

struct driver {
  ENTRY_POINTS(AS_FIELD, AS_FIELD)
};

struct driver_addresses {
  struct driver in_driver;
  struct driver next; /* differs where another preload hooks the function after us */
};

/* Make calls through driver_table: it has the next preload's version of a hooked function, or else
 * the driver's. driver_itself always has the driver's. Both are constant once the library has
 * started. */
extern struct driver driver_table;
extern struct driver driver_itself;

/* The table for a process with no driver: every call gives CUDA_ERROR_NOT_INITIALIZED. */
extern const struct driver driver_absent;

/* Looks up every entry point. False if the process has not loaded the driver. Takes the loader's
 * lock, and may leave a message for dlerror. */
bool driver_find(struct driver_addresses *found);
/* Sets driver_table and driver_itself. */
void driver_adopt(const struct driver_addresses *found);

/* Stands in the tables for each function that the driver lacks. Gives CUDA_ERROR_NOT_SUPPORTED. */
CUresult driver_lacks_it(void);

typedef void (*any_function)(void);
#define DRIVER_HAS(symbol) ((any_function)driver_table.symbol != (any_function)driver_lacks_it)
