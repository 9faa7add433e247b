/* Everything that is known about a call that ran out of memory. Sizes are in bytes, and were read
 * after the last step of the ladder. Strings are static. What is not known stays zero. */
#pragma once

#include "pool/pool.h"
#include "shim/base/counters.h"
#include "shim/explain/growth.h"
#include "shim/frameworks/callers.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIZES_SHOWN = 5 };

struct failure {
  const char *function;  /* the driver's function, such as "cuMemAlloc" */
  uint64_t asked;        /* 0 if unknown, as for a launch */
  uint64_t shortfall;    /* the call lacked at least this much; 0 only if `asked` is 0 */
  uint8_t library;       /* the id of the library that made the call */
  const char *framework; /* such as "PyTorch" if that caching allocator asked, or null */
  bool over_limit;       /* GPUSHIM_LIMIT refused, not the card */
  bool can_spill;        /* host pages could make room for this call, were GPUSHIM_SPILL set */
  bool can_fit;          /* fit mode could make room for it, given host memory */
  bool host_refused;     /* the driver claims to support host pages, but refuses to make any */
  bool lacks_context;    /* the device has no context, so the driver cannot say what is free */
  bool free_is_guessed;  /* NVML has not said either, so `free` is only a likely upper bound */
  uint64_t whole;        /* if the call is for one page of a tensor: all its pages so far */

  struct card card;
  struct counters counters;
  uint64_t forwarded;      /* frees still pending in the driver: ours, but not in `held` */
  uint64_t empty;          /* live, but with no memory behind it yet */
  uint64_t free;           /* on the card, as the driver says, whatever the limit */
  uint64_t neighbours;     /* held by other gpushim processes, from the shared records */
  uint64_t flushable;      /* live in the other frameworks with a caching allocator */
  uint64_t host_available; /* host memory that a spill could still take */
  uint64_t live_by_library[LIBRARIES_MAX];

  struct idle_holder {
    int pid;
    char command[32];
    uint64_t held, idle_ns;
    bool fits;
  } idle_holder; /* the idle neighbour that holds most; `held` is 0 if there is none */

  uint64_t tensors, cache; /* in PyTorch's tensors, and unused in its cache; 0 if unknown */
  struct tensor_size {
    uint64_t bytes, count;
  } sizes[SIZES_SHOWN];  /* the tensor sizes that hold most in total, in falling order */
  uint64_t in_traceback; /* tensors that Python's last traceback keeps alive */
  /* Unused in the requesting framework's cache; set only if the data would fit without that
   * waste. */
  uint64_t stranded;
  struct rise rise;

  struct step_report steps[STEPS];
};
