/* library_has_own_cache: remembers for each library whether it allocates for a cache of its own. */
#include "shim/frameworks/callers.h"

#include "shim/base/clock.h"

#include <stdatomic.h>

/* An answer that can change holds for this many times as long as it took to get. */
enum { ANSWER_WEIGHT = 100 };

static struct answer {
  /* 0 before the first answer; UINT64_MAX if it is final, or while a thread is finding it */
  _Atomic uint64_t expires;
  _Atomic bool caches;
} answers[LIBRARIES_MAX];

bool library_has_own_cache(uint8_t id) {
  struct answer *answer = &answers[id];
  uint64_t expires = answer->expires;
  if (expires == UINT64_MAX) return answer->caches;
  uint64_t start = clock_now();
  if (start < expires || !atomic_compare_exchange_strong(&answer->expires, &expires, UINT64_MAX))
    return answer->caches;
  struct requester requester = requester_find();
  answer->caches = requester.retries;
  /* Python code can switch CuPy's pool on and off, and Numba is one of a binding's many users. */
  if (requester.from_binding || requester.framework == FRAMEWORK_CUPY)
    answer->expires = start + (clock_now() - start) * ANSWER_WEIGHT;
  return requester.retries;
}
