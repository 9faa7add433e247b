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
  uint64_t peak_need;        /* the most of the three together */
  uint64_t peak_host;        /* the most that was taken of the host, with spares and copies */
  uint64_t to_card, to_host; /* bytes copied */
  /* Measured: streams stood idle while their calls waited for pages, or the device was paused. */
  uint64_t stalled_ns;
  /* Derived: what calls read in place, over the bus's measured rate. A long call counts for no more
   * than the time that it was measured to take. */
  uint64_t in_place_ns;
  /* How long the job's later steps have taken, and how much of the two times above fell in them. */
  uint64_t later_ns, later_wait_ns;
  uint64_t by_kind[DATA_KINDS]; /* bytes copied or read in place */
  uint64_t steps;
  /* At a step's peak, the bytes that a smaller batch would shrink; and the most of all others. */
  uint64_t batch_need, other_need;
};

/* Takes the pages' lock for a moment. */
struct traffic pool_traffic(struct pool *pool);
/* Counts the waits that have ended on the device. Each tick does so too. */
void pool_collect_waits(struct pool *pool);
