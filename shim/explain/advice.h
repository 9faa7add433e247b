/* Works out who holds the card, why a call failed, and which options would have cured it. These
 * functions have no side effects. */
#pragma once

#include "shim/base/nvml.h"
#include "shim/explain/failure.h"
#include "shim/options/options.h"

#include <stddef.h>
#include <stdint.h>

/* The used part of the card, in bytes. */
struct holders {
  uint64_t ours;   /* what gpushim knows of, or more if NVML says so */
  uint64_t others; /* the used bytes that are not in `ours` */
  uint64_t doubt;  /* of `others`, how much may be our own context and code */
  /* Of `others`, how much is known to be other processes'. The rest may be ours, such as graphs. */
  uint64_t proven;
  size_t own_row; /* this process's index in NVML's list, or SIZE_MAX if unknown */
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
  const char *before; /* null, or a prefix for the command, such as "env -u VARIABLE " */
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
  CAUSE_NO_CONTEXT,     /* the card seems crowded, but there is no context to measure it with */
  CAUSE_UNKNOWN_HOLDER, /* other processes, or memory of ours that gpushim does not count */
  CAUSE_UNKNOWN,        /* the call failed although the card has room */
};

enum { CURES_MAX = 3 };

struct diagnosis {
  enum cause cause;
  size_t count;
  /* Fastest first. If `count` is 0, `cures[0].cure` says why there is none, unless the cause is
   * CAUSE_UNKNOWN. */
  struct advice cures[CURES_MAX];
};

/* The bytes that this process has on the card, by gpushim's own count. */
uint64_t counted_on_card(const struct failure *failure);

/* `pid` is this process's. `processes` may be empty, and its ids may be from another pid
 * namespace. */
struct holders find_holders(const struct failure *failure, const struct nvml_processes *processes,
                            uint32_t pid);

/* The cheapest cure under the options `in_force`, leaving --fit aside. What the job will need later
 * is unknown, so the value is generous: it is a ceiling, and costs nothing unless the job needs
 * it. */
struct advice advise(const struct failure *failure, const struct holders *holders,
                     const struct options *in_force);

struct diagnosis diagnose(const struct failure *failure, const struct holders *holders,
                          const struct options *in_force);

/* The advice to use --fit. `framework` is the name of the framework whose call failed, or null. */
struct advice advise_fit(const char *framework);
