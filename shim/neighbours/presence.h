/* What a process tells the others about its use of a card, beside its counters. */
#pragma once

#include "pool/units.h"

#define IDLE_AFTER (500 * MILLISECOND)

enum activity {
  ACTIVITY_UNKNOWN, /* a process of an earlier release, which cannot be asked */
  ACTIVITY_BUSY,
  ACTIVITY_IDLE,   /* it has made no call for IDLE_AFTER, and has no work queued */
  ACTIVITY_ASLEEP, /* the same, and it has given pages up */
  ACTIVITIES
};

/* Why it gave less than it was last asked for. */
enum obstacle {
  OBSTACLE_NONE,
  OBSTACLE_BUSY,
  OBSTACLE_NO_FIT,    /* only its caches can go */
  OBSTACLE_HOST_FULL, /* or GPUSHIM_SPILL allows no more */
  OBSTACLE_STUCK,     /* the pages that are left cannot move */
  OBSTACLES
};

/* A part of the record, so it has no padding. */
struct presence {
  uint64_t busy_at;    /* clock_now, while it is idle or asleep */
  uint64_t offer;      /* bytes that it would give up, once it is idle */
  uint64_t host_bytes; /* all that it has taken of the host for this card */
  uint64_t given;      /* bytes, when it was last asked for any */
  uint16_t activity, obstacle;
  uint16_t fits;     /* not 0: it offers live pages, and not only caches */
  uint16_t is_guess; /* not 0: the offer is all that it holds, until it is asked to count */
};
