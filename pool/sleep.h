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

/* Whether all reported work has retired, no call waits for a page, and the pool is not waking. */
bool pool_is_at_rest(struct pool *pool);
/* Whether the pool has begun to sleep, and has had no call since. Takes no lock. */
bool pool_is_asleep(const struct pool *pool);

/* All the host memory that the pool holds, with spare frames and the copies of pages on the
 * card. */
uint64_t pool_host_bytes(const struct pool *pool);

/* The bytes of the card that sleep would give back, as far as the host can take their contents.
 * Pages that must stay mapped count only with `may_pause`. */
uint64_t pool_can_give(struct pool *pool, bool may_pause);

enum sleep_result {
  SLEEP_GOES_ON,
  SLEEP_DONE,      /* the pool holds no more than the goal, or has no page left on the card */
  SLEEP_WOKEN,     /* by a call */
  SLEEP_HOST_FULL, /* the rest stays on the card */
  SLEEP_STUCK,     /* the rest of its pages cannot move */
};

/* `goal` is the most bytes that the pool is to keep of the card. */
void pool_begin_sleep(struct pool *pool, uint64_t goal);
/* Takes up to about 100 ms. */
enum sleep_result pool_continue_sleep(struct pool *pool, bool may_pause);

/* Call at each tick. While the program `is_busy`, pages that have no room on the card get it from
 * processes that have become idle. */
void pool_tick_sleep(struct pool *pool, bool is_busy);
