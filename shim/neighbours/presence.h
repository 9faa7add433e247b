/* What a process tells the others about its use of a card, beside its counters. */
#pragma once

#include "pool/units.h"

#define IDLE_AFTER (500 * MILLISECOND)

enum activity {
  ACTIVITY_UNKNOWN, /* the process runs an older gpushim, which cannot be asked */
  ACTIVITY_BUSY,
  ACTIVITY_IDLE,   /* it has made no call for IDLE_AFTER, and has no work queued */
  ACTIVITY_ASLEEP, /* idle, and it has given up pages */
  ACTIVITIES
};

/* What kept a process from giving up more, when it was last asked for memory. */
enum obstacle {
  OBSTACLE_NONE,
  OBSTACLE_BUSY,
  OBSTACLE_NO_FIT,    /* it runs without --fit, so only its caches can go */
  OBSTACLE_HOST_FULL, /* the host has no room, or GPUSHIM_SPILL allows no more */
  OBSTACLE_STUCK,     /* the pages that are left cannot move */
  OBSTACLES
};

/* A part of the record, so it has no padding. */
struct presence {
  uint64_t busy_at;    /* clock_now when it was last busy; set only while it is idle or asleep */
  uint64_t offer;      /* bytes that it would give up, once it is idle */
  uint64_t host_bytes; /* host memory that it has taken for this card */
  uint64_t given;      /* bytes that it gave up when it was last asked for memory */
  uint16_t activity, obstacle;
  uint16_t fits;     /* not 0: it runs under --fit, so it offers live pages as well as caches */
  uint16_t is_guess; /* not 0: it has not measured its caches, and `offer` is all that it holds */
};
