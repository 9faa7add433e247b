/* What calls cost on this machine, from the device's own times. Under the pages' lock.
 *
 * A kernel that is over before it could have read its longest operand has read only a share of it.
 * That tells a lookup in a table, which is cheap in place, from a pass over all of it. */
#pragma once

#include "pool/paging/log.h"
#include "pool/traffic.h"

enum { COSTS_KEPT = 1 << 11 };

/* For one kernel, with about one shape. */
struct cost {
  uint64_t key;
  uint64_t pass_ns, took_ns; /* of the sample under way */
  uint64_t timed_at;         /* a call */
  uint8_t calls_left;        /* of that sample */
  uint8_t samples;
  uint8_t shares[2]; /* the last two, in PASS */
};

enum timed { TIMED_CALL, TIMED_STALL, TIMED_COPY, TIMED_READING };

struct timing {
  struct link member;
  struct queue queue;
  void *timer;
  enum timed kind;
  uint64_t key;        /* of a call's cost */
  uint64_t bytes;      /* of a copy */
  uint64_t started;    /* ns, on the host's clock */
  uint64_t reading_ns; /* that a call should need for its pages in place */
  enum data_kind reading_kind;
};

struct costs {
  struct cost table[COSTS_KEPT];
  uint64_t codes[COSTS_KEPT];  /* kernels that have run, by their hash */
  pthread_mutex_t reader_lock; /* held while one is being read; outside the pool's other locks */
  struct link timings;         /* stopped, and not read yet */
  uint64_t least_ns;           /* that a call has taken, which is what timing it adds; or 0 */
  uint64_t bus_rate;           /* bytes in a ms */
};

struct pager;

/* Whether the kernel runs for the first time, as far as is known. */
bool costs_meet(struct costs *costs, uint64_t code);
/* Scales the holds' passes by what is known of the call, and returns a timing if it is to be timed.
 */
struct timing *costs_apply(struct pager *pager, const struct work *work, struct reach *reach);

/* These need no lock. A timing that cannot be made or started is null, which all of them take. */
struct timing *timing_new(enum timed kind);
struct timing *timing_start(struct pager *pager, struct timing *timing, struct queue queue);
void timing_stop(struct pager *pager, struct timing *timing);
/* Reads the timings that have ended. */
void costs_collect(struct pager *pager);
/* Forgets the timings of a context, or all for null. */
void costs_close_context(struct pager *pager, const void *context);
