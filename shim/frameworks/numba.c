/* The traits of Numba and its successor numba_cuda_mlir. Both defer their frees, and carry them out
 * before they retry a failed allocation. */
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"

#include <pthread.h>
#include <stdio.h>

void numba_recognise(struct requester *requester) {
  unsigned seen = framework_ask(requester, "inspect", (uint64_t)pthread_self());
  if (seen & SEEN_NUMBA)
    (void)snprintf(requester->library, sizeof requester->library, "%s", numba_traits.name);
  if (!(seen & SEEN_NUMBA_ALLOCATOR)) return;
  requester->framework = FRAMEWORK_NUMBA;
  requester->allocators |= FRAMEWORK_BIT(FRAMEWORK_NUMBA);
  requester->retries = true;
}

const struct framework_traits numba_traits = {
    .name = "Numba",
    .files =
        (const struct known_file[]){{"*/numba/*.cpython-*", ROLE_OTHER, "/numba/"},
                                    {"*/numba_cuda_mlir/*.so", ROLE_OTHER, "/numba_cuda_mlir/"},
                                    {0}},
    .empty = "empty_numba",
};
