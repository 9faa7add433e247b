/* A backend that does nothing but count, so that a profile shows the pool alone. */
#pragma once

#include "pool/backend.h"
#include "pool/units.h"

/* It never fills up. */
#define STUB_CARD (80 * GIB)

/* Of the calling thread. */
struct stub_counts {
  uint64_t blocks; /* created */
  uint64_t pages;  /* created */
  uint64_t calls;  /* all but those for the time */
};

extern const struct backend stub_backend;
extern _Thread_local struct stub_counts stub_counts;

/* An event retires once its thread has recorded this many more. */
extern _Thread_local uint64_t stub_lag;
