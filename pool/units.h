/* Sizes, times and the arithmetic on them. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)

/* Every block starts on a multiple of this, as the driver's do. */
#define BLOCK_ALIGNMENT UINT64_C(512)
/* The smallest page. Every page is a multiple of it. */
#define SLOT_BYTES (2 * MIB)

enum { CACHE_LINE = 64 };

static inline uint64_t lesser(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t greater(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* Differences stop at zero and sums at the maximum. */
static inline uint64_t minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
static inline uint64_t plus(uint64_t a, uint64_t b) { return a + b < a ? UINT64_MAX : a + b; }

/* `unit` is a power of two. A value near the maximum rounds to the last multiple, never to zero. */
static inline uint64_t round_down(uint64_t value, uint64_t unit) { return value & ~(unit - 1); }
static inline uint64_t round_up(uint64_t value, uint64_t unit) {
  return round_down(plus(value, unit - 1), unit);
}

/* A figure that is read without a lock. gauge_add and gauge_sub are not atomic, so their callers
 * must hold a common lock. A gauge with no such lock is changed with atomic_fetch_add and the
 * like. */
typedef _Atomic uint64_t gauge;

static inline uint64_t gauge_read(const gauge *g) {
  return atomic_load_explicit(g, memory_order_relaxed);
}
static inline void gauge_set(gauge *g, uint64_t value) {
  atomic_store_explicit(g, value, memory_order_relaxed);
}
static inline void gauge_add(gauge *g, uint64_t value) { gauge_set(g, gauge_read(g) + value); }
static inline void gauge_sub(gauge *g, uint64_t value) { gauge_set(g, gauge_read(g) - value); }

/* Sets the gauge to `value` if that is higher. Needs no lock. */
static inline void gauge_raise(gauge *g, uint64_t value) {
  uint64_t seen = gauge_read(g);
  while (seen < value && !atomic_compare_exchange_weak(g, &seen, value)) continue;
}
