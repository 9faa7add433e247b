/* What the stores say about their blocks, one at a time and in sum. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Each block carries a tag below this, by which the caller can tell who asked for it. */
enum { BLOCK_TAGS = 64 };

struct tenant;

struct block_facts {
  uint64_t address;
  uint64_t bytes;        /* as requested */
  uint64_t serial;       /* see block_serial */
  struct tenant *tenant; /* arena blocks only */
  uint8_t tag;
  bool marked; /* the program has set a flag on it */
};

struct totals {
  uint64_t live;
  uint64_t pending;
  uint64_t idle;
  uint64_t
      reclaimable;    /* of pending and idle, what the card can get back: whole blocks and pages */
  uint64_t forwarded; /* freed through the driver, and not known to have retired */
  uint64_t allocations;
  uint64_t frees;
};

/* A number for this one allocation. It is drawn at the first query, so allocating pays nothing. */
static inline uint64_t block_serial(uint64_t *serial, _Atomic uint64_t *source) {
  if (!*serial) *serial = atomic_fetch_add(source, 1) + 1;
  return *serial;
}
