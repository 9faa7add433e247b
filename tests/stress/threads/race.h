/* Threads that each repeat one act, all at once.
 *
 * Nothing here orders one thread's memory accesses before another's while they run, since that
 * would hide a race from ThreadSanitizer. */
#pragma once

#include "tests/support/harness/program.h"

struct actor {
  CUstream stream; /* its own, non-blocking, in the primary context of device 0 */
  uint64_t random;
  uint64_t owner; /* see sim_work */
};

typedef void act(struct actor *);

/* Starts a thread for each act of a list that ends with null, and one that retires the card's work.
 * Returns when each has had its time and made several rounds; they are still running then. */
void race_start(act *const *acts);
void race_stop(void);

#define START(...) race_start((act *const[]){__VA_ARGS__, NULL})
#define RACE(...) (START(__VA_ARGS__), race_stop())

uint64_t below(struct actor *actor, uint64_t bound);

/* actors.c. Each act frees what it allocates, except pass_blocks. */

act churn_plain, churn_ordered, churn_forwarded;
act pass_blocks;    /* frees, with either call, blocks that other threads allocated */
act query_own;      /* requires the right answers */
act query_others;   /* asks about addresses that may be freed at any moment */
act take_a_quarter; /* of the card, from either store */
act ask_for_too_much;
act read_figures, trim;
act cycle_stream, cycle_thread, cycle_pool, cycle_context;
act reset_device;          /* device 1; at most one thread may do this */
act share_device;          /* retains device 1, works there and releases it */
act share_device_as_green; /* the same, through a green context */
act cycle_context_on_other_device;
act cycle_callback; /* registers a cache for the ladder to flush */
act capture, fork_child;

/* Frees what pass_blocks has left. */
void free_passed_blocks(void);
