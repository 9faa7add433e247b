/* A user of gpushim.h, in C or C++, not linked to the library. With an argument it expects to find
 * the library active. */
#include "include/gpushim.h"

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>

static void reclaim(int device, uint64_t bytes, void *user) {
  (void)device;
  (void)bytes;
  (void)user;
}

int main(int argc, char **argv) {
  (void)argv;
  int active = argc > 1;
  assert(gpushim_active() == active);
  uint64_t handle = gpushim_add_reclaim_callback(reclaim, NULL);
  assert((handle != 0) == active);
  assert(gpushim_remove_reclaim_callback(handle) == active);
  if (getenv("GPUSHIM_MODE")) return 0; /* the stand-in has devices even with the hooks off */

  struct gpushim_counters counters;
  memset(&counters, 0xff, sizeof counters);
  assert(gpushim_read_counters(1, &counters) == active);
  assert(counters.size == (active ? sizeof counters : 0));
  assert(counters.live == (active ? 1U : 0U));
  assert(gpushim_trim(1) == (active ? 101U : 0U));
  assert(dlerror() == NULL);
  return 0;
}
