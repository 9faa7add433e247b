/* The library starts at the first hooked call or lookup that finds the driver loaded. */
#pragma once

#include <stdatomic.h>

enum shim_state {
  SHIM_UNSTARTED,
  SHIM_ACTIVE,
  SHIM_PASSIVE, /* every hook forwards: GPUSHIM_MODE=off, an old driver, or a forked child */
};

extern _Atomic enum shim_state shim_state;

enum shim_state shim_try_start(void);

/* Starts the library if need be, and returns its state: SHIM_UNSTARTED while the process has not
 * loaded the driver. Keeps errno. */
static inline enum shim_state shim_start(void) {
  enum shim_state state = atomic_load_explicit(&shim_state, memory_order_acquire);
  return state == SHIM_UNSTARTED ? shim_try_start() : state;
}
