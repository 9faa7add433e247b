/* What calls cost on this machine, from the device's own times. Under the pages' lock.
 *
 * A kernel that is over before it could have read its longest operand has read only a share of it.
 * That tells a lookup in a table, which is cheap in place, from a pass over all of it. */
#pragma once

#include "pool/paging/log.h"
#include "pool/traffic.h"

enum { COSTS_KEPT = 1 << 11 };

/* For one kernel, with its thread count and longest operand each within a power of two. A sample
 * times a call of that kernel together with the next few calls on its stream. */
struct cost {
  uint64_t key;
  uint64_t pass_ns, took_ns; /* this sample's estimate for one pass, and its time so far */
  uint64_t timed_at;         /* the call at which the last sample began */
  uint8_t calls_left;        /* timings that the sample still waits for */
  uint8_t samples;           /* so far; each doubles the interval to the next */
  uint8_t shares[2];         /* how much of the operand the last two samples read; PASS is all */
};

enum timed { TIMED_CALL, TIMED_STALL, TIMED_COPY, TIMED_READING };

struct timing {
  struct link member;
  struct queue queue;
  void *timer;
  enum timed kind;
  uint64_t key;        /* of the cost that a TIMED_CALL belongs to */
  uint64_t bytes;      /* of a copy */
  uint64_t started;    /* ns, on the host's clock */
  uint64_t reading_ns; /* the estimate for the call's reads of pages in place */
  enum data_kind reading_kind;
};

struct costs {
  struct cost table[COSTS_KEPT];
  uint64_t codes[COSTS_KEPT];  /* kernels that have run, by their hash */
  pthread_mutex_t reader_lock; /* held while a timing is read; outside the pool's other locks */
  struct link timings;         /* stopped, and not read yet */
  uint64_t least_ns;           /* the shortest timed call, taken as a timer's overhead; or 0 */
  uint64_t bus_rate;           /* bytes in a ms */
};

struct pager;

/* Notes a run of the kernel, and returns whether it is the first, as far as is known. */
bool costs_meet(struct costs *costs, uint64_t code);
/* Caps the holds' passes at the share that this kernel was measured to read. Returns a timing if
 * the call is to be timed, or null. */
struct timing *costs_apply(struct pager *pager, const struct work *work, struct reach *reach);

/* Call these without the pages' lock, except timing_new, which works either way. A timing that
 * cannot be made or started is null, which timing_start and timing_stop accept. */
struct timing *timing_new(enum timed kind);
struct timing *timing_start(struct pager *pager, struct timing *timing, struct queue queue);
void timing_stop(struct pager *pager, struct timing *timing);
/* Reads the timings that have ended. */
void costs_collect(struct pager *pager);
/* Forgets the timings of a context, or all for null. */
void costs_close_context(struct pager *pager, const void *context);
