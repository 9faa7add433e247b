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

/* What to call: the next preload's version of a hooked function, or the driver's. Both are constant
 * once the library has started. */
extern struct driver driver_table;
extern struct driver driver_itself;

/* Every call fails, as before cuInit. */
extern const struct driver driver_absent;

/* False if the process has not loaded the driver. Takes the loader's lock; may leave a dlerror. */
bool driver_find(struct driver_addresses *found);
void driver_adopt(const struct driver_addresses *found);

/* What a function that the driver lacks points to. */
CUresult driver_lacks_it(void);

typedef void (*any_function)(void);
#define DRIVER_HAS(symbol) ((any_function)driver_table.symbol != (any_function)driver_lacks_it)
