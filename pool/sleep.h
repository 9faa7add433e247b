/* Sleep: under `fits`, an idle process gives its frames on the card back, so that others can use
 * the room. The program's next call brings its pages back, and asks other processes for room if the
 * card has too little.
 *
 *   pool_begin_sleep(pool, goal);
 *   while ((result = pool_continue_sleep(pool, may_pause)) == SLEEP_GOES_ON) rest for a moment;
 *
 * One thread makes all of these calls, with no lock held. */
#pragma once

#include "pool/pool.h"

/* Whether all the work that it follows has retired, and no call waits for a page. */
bool pool_is_at_rest(struct pool *pool);
/* Whether it has begun to sleep, and had no call since. Takes no lock. */
bool pool_is_asleep(const struct pool *pool);

/* All that it has taken of the host, spare memory and copies too. */
uint64_t pool_host_bytes(const struct pool *pool);

/* What sleep would give back of its pages, as far as the host can take them. Those that must stay
 * mapped count only if it `may_pause`. */
uint64_t pool_can_give(struct pool *pool, bool may_pause);

enum sleep_result {
  SLEEP_GOES_ON,
  SLEEP_DONE,      /* it holds no more than the goal, or only what is not in pages */
  SLEEP_WOKEN,     /* by a call */
  SLEEP_HOST_FULL, /* the rest stays on the card */
  SLEEP_STUCK,     /* the rest of its pages cannot move */
};

/* `goal` is what it is to hold of the card at most. */
void pool_begin_sleep(struct pool *pool, uint64_t goal);
/* Takes up to about 100 ms. */
enum sleep_result pool_continue_sleep(struct pool *pool, bool may_pause);

/* Call at each tick. While the program `is_busy`, pages that have no room on the card get it from
 * processes that have become idle. */
void pool_tick_sleep(struct pool *pool, bool is_busy);
