/* A tenant of the arena: one of the program's memory pools, or the spilled blocks of one context.
 * Tenants share all ranges and pages. Each has only its own figures and settings. */
#pragma once

#include "pool/units.h"

#include <stdbool.h>

/* The program can reset the two marks separately. */
enum { MARK_USED, MARK_RESERVED, MARKS };

struct tenant {
  /* Requested bytes, under the arena's lock. Blocks on a lane's shelf still count. */
  uint64_t used;
  uint64_t high[MARKS];
  gauge threshold;        /* the pool keeps this much, used or not */
  _Atomic bool may_await; /* a stream may be made to wait for another one's free */
  struct tenant *next;    /* in the arena's list */
};
