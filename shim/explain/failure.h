/* Everything that is known about a call that ran out of memory. Sizes are in bytes, as they stood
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
  const char *function;  /* the driver's, such as "cuMemAlloc" */
  uint64_t asked;        /* 0 if unknown, as for a launch */
  uint64_t shortfall;    /* the least room that it lacked; 0 only if `asked` is */
  uint8_t library;       /* that asked */
  const char *framework; /* such as "PyTorch" if that caching allocator asked, or null */
  bool over_limit;       /* GPUSHIM_LIMIT refused, not the card */
  bool can_spill;        /* host pages could make room for this call, were GPUSHIM_SPILL set */
  bool can_fit;          /* fit mode could make room for it, given host memory */
  bool host_refused;     /* the driver offers host pages, but makes none */
  bool lacks_context;    /* so the driver cannot say what is free */
  bool free_is_guessed;  /* nor has NVML: `free` is the most that is likely */
  uint64_t whole;        /* all pages asked so far for one tensor, if this is one of them */

  struct card card;
  struct counters counters;
  uint64_t forwarded;      /* pending in the driver, and so ours although not held */
  uint64_t empty;          /* live, but with no memory behind it yet */
  uint64_t free;           /* on the card, as the driver says, whatever the limit */
  uint64_t neighbours;     /* held by other gpushim processes, from the shared records */
  uint64_t flushable;      /* live in frameworks that the flush step asks, or would if it were on */
  uint64_t host_available; /* host memory that a spill could still take */
  uint64_t live_by_library[LIBRARIES_MAX];

  struct idle_holder {
    int pid;
    char command[32];
    uint64_t held, idle_ns;
    bool fits;
  } idle_holder; /* the largest */

  uint64_t tensors, cache; /* PyTorch's, if it has said */
  struct tensor_size {
    uint64_t bytes, count;
  } sizes[SIZES_SHOWN];  /* those that hold most, largest first */
  uint64_t in_traceback; /* tensors that Python's last traceback keeps alive */
  uint64_t
      stranded; /* in the cache of the framework that asked, if the data would fit but for it */
  struct rise rise;

  struct step_report steps[STEPS];
};
