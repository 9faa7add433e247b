/* CuPy's traits. Its pool holds no lock while it calls the driver, and tries three times: it
 * empties itself before the second try, and also collects garbage before the third. */
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"

#include <pthread.h>

enum { TRIES = 3 };

static bool retries(const struct requester *requester) {
  return !(framework_ask(requester, "inspect", (uint64_t)pthread_self()) & SEEN_CUPY_WITHOUT_POOL);
}

/* FFT plans keep their work areas, in a cache that only their own thread can reach. They go back to
 * the pool just before it is emptied for the last time. */
static bool will_retry(const struct attempt *attempt) {
  const struct requester *requester = attempt->requester;
  if (attempt->earlier == TRIES - 2 && requester->from_binding &&
      framework_ask(requester, "cupy_is_known", 0))
    python_call_in_place("cupy.fft._cache", "get_plan_cache", "clear");
  return attempt->earlier < TRIES - 1;
}

const struct framework_traits cupy_traits = {
    .name = "CuPy",
    .files = (const struct known_file[]){{"*/cupy_backends/cuda/api/*", ROLE_BINDING, NULL},
                                         {"*/cupy/cuda/memory.*", ROLE_ALLOCATOR, NULL},
                                         {"*/cupy/*.cpython-*", ROLE_OTHER, "/cupy/"},
                                         {0}},
    .retries = retries,
    .will_retry = will_retry,
    .empty = "empty_cupy",
    .releasable = "releasable_in_cupy",
    .unused = "unused_in_cupy",
};
