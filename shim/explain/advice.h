/* Who holds the card, why a call failed, and the options that would have cured it. Pure functions.
 */
#pragma once

#include "shim/base/nvml.h"
#include "shim/explain/failure.h"
#include "shim/options/options.h"

#include <stddef.h>
#include <stdint.h>

/* The used part of the card, in bytes. */
struct holders {
  uint64_t ours;   /* what gpushim knows of, or more if NVML says so */
  uint64_t others; /* the rest */
  uint64_t doubt;  /* of `others`, how much may be our own context and code */
  uint64_t
      proven; /* and how much is known to be other processes'. The rest may be our graphs, say */
  size_t own_row; /* in NVML's list, or SIZE_MAX */
};

enum cure {
  CURE_DRAIN_TIMEOUT,
  CURE_FLUSH,
  CURE_LIMIT,
  CURE_WAIT,
  CURE_FIT,
  CURE_SPILL,
  CURE_UNSET,
  CURE_NONE_CANNOT_SPILL,
  CURE_NONE_HOST_FULL,
};

struct advice {
  enum cure cure;
  char setting[64];   /* such as "GPUSHIM_SPILL=16G"; empty if no option would help */
  const char *before; /* null, or shell words that change a framework's variables, and a blank */
};

enum cause {
  CAUSE_TOO_LARGE,
  CAUSE_PENDING,
  CAUSE_OTHER_CACHE,
  CAUSE_LIMIT,
  CAUSE_CEILING,
  CAUSE_NEIGHBOUR,
  CAUSE_TRACEBACK,
  CAUSE_FRAGMENTATION,
  CAUSE_GROWTH,
  CAUSE_HOST_REFUSED,
  CAUSE_NO_CONTEXT,     /* and so no figures */
  CAUSE_UNKNOWN_HOLDER, /* other processes, or this one unseen */
  CAUSE_UNKNOWN,        /* the card has room */
};

enum { CURES_MAX = 3 };

struct diagnosis {
  enum cause cause;
  size_t count;
  struct advice cures[CURES_MAX]; /* fastest first; if there are none, the first says why */
};

/* What the process has on the card by gpushim's own count. */
uint64_t counted_on_card(const struct failure *failure);

/* `processes` may be empty, and its ids need not be those that `pid` is one of. */
struct holders find_holders(const struct failure *failure, const struct nvml_processes *processes,
                            uint32_t pid);

/* The rest of the job is unknown, so values are generous: each is a ceiling, and costs nothing
 * unless the job needs it. */
struct advice advise(const struct failure *failure, const struct holders *holders,
                     const struct options *in_force);

struct diagnosis diagnose(const struct failure *failure, const struct holders *holders,
                          const struct options *in_force);

/* For a failure of this framework's, which may be null. */
struct advice advise_fit(const char *framework);
