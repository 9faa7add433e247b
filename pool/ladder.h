/* The reclaim ladder: what to do between one attempt that ran out of memory and the next.
 *
 *   for (ladder_start(&ladder, pool, request); out_of_memory && ladder_next(&ladder);) attempt();
 *   ladder_finish(&ladder);
 *
 * No lock is held while it waits, and every wait has a deadline. */
#pragma once

#include "pool/pool.h"
#include "pool/steps.h"

enum turn_verdict { TURN_TRY, TURN_HOLD, TURN_YIELD };

/* The steps that reach outside the pool. `self` is passed to each. */
struct helpers {
  void *self;
  /* Asks other caches in the process to empty themselves. False if there were none; null if off. */
  bool (*flush)(void *self);
  /* Whether to fail now, for a caller that will empty its own cache and ask again. */
  bool (*defer)(void *self);
  /* Called while waiting for other processes, with the card's free bytes. */
  enum turn_verdict (*turn)(void *self, uint64_t room);
  uint64_t wait; /* ns */
};

struct request {
  uint64_t bytes; /* 0 if only the driver knows */
  bool ordered;   /* the arena serves it */
  bool from_driver_pool;
  bool spillable;
  bool counted; /* against the limit */
  struct helpers helpers;
};

struct ladder {
  enum effort effort; /* for the next attempt */
  struct step_report reports[STEPS];
  uint64_t trimmed; /* of what step 2 recovered, the part that the driver had kept */

  struct pool *pool;
  struct request request;
  int phase, rung;
  enum step step;      /* that is running, or STEPS */
  uint64_t step_start; /* ns */
  uint64_t step_mark;  /* what that step's gain is measured from */
  uint64_t progress;   /* the pool's, before the last attempt */
  uint64_t drain_left; /* ns */
  uint64_t wait_deadline;
  uint64_t pause;
  uint64_t drain_goal; /* the retired bytes once all that was pending at first is among them */
  unsigned retries;
};

void ladder_start(struct ladder *ladder, struct pool *pool, struct request request);

/* Climbs until another attempt is worth making. False at the top. */
bool ladder_next(struct ladder *ladder);

/* Completes the reports. */
void ladder_finish(struct ladder *ladder);
