/* What paging costs a job, and which kinds of its data cross the bus. */
#pragma once

#include "pool/pool.h"

/* A step is one period of the job's calls. Data that fits none of these is not counted. */
enum data_kind {
  DATA_YOUNG,     /* each step makes it anew, as it does activations */
  DATA_UNCHANGED, /* it lasts and stays the same, as frozen weights do */
  DATA_CHANGING,  /* it lasts and changes, as an optimiser's state does */
  DATA_GROWING,   /* young or changing, while each step needs more than the last */
  DATA_KINDS
};

struct traffic {
  /* Bytes in use now: on the card, unmapped on the host, and mapped to host pages. */
  uint64_t on_card, away, in_place;
  uint64_t peak_need;        /* the most bytes that were in use at once */
  uint64_t peak_host;        /* the most that was taken of the host, with spares and copies */
  uint64_t to_card, to_host; /* bytes copied */
  /* Measured: streams stood idle while their calls waited for pages, or the device was paused. */
  uint64_t stalled_ns;
  /* Estimated: the bytes that calls read in place, divided by the bus's measured rate. A call that
   * was timed counts for no more than it took. */
  uint64_t in_place_ns;
  /* How long the job's later steps have taken, which leave out its start, and how much of
   * `stalled_ns` and `in_place_ns` fell in them. */
  uint64_t later_ns, later_wait_ns;
  uint64_t by_kind[DATA_KINDS]; /* bytes copied or read in place */
  uint64_t steps;
  /* `batch_need` is the bytes at a step's peak that a smaller batch would shrink. `other_need` is
   * the peak of all other bytes. */
  uint64_t batch_need, other_need;
};

/* Takes the pages' lock for a moment. */
struct traffic pool_traffic(struct pool *pool);
/* Adds the waits that have ended on the device to the figures. Each tick does so too. */
void pool_collect_waits(struct pool *pool);
