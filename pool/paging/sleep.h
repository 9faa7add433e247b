/* The pager's side of pool/sleep.h. A function needs the pages' `lock`, and can drop it unless it
 * says otherwise. */
#pragma once

#include "pool/paging/log.h"
#include "pool/sleep.h"

enum sleep_state { AWAKE, FALLING_ASLEEP, ASLEEP, WAKING };

struct sleep {
  _Atomic enum sleep_state state;
  struct hold *queue; /* the pages that are to leave or to come back, sorted by `distance` */
  size_t count, capacity, at; /* `at` is the next entry to look at */

  /* Falling asleep */
  uint64_t goal, held_before; /* bytes of the card: the most to keep, and those held before sleep */
  uint64_t held_at_listing;   /* the bytes held when the queue was made */
  /* The fewest bytes held so far, and the time in ns of the last progress. */
  uint64_t least_held, least_held_at;
  bool host_is_full;

  /* Waking */
  bool is_seeking;    /* a thread is in the backend's seek_room or wait_for_room */
  uint64_t next_look; /* ns */
  uint64_t expected;  /* room that other processes are making */
  uint64_t share;     /* bytes that the pool may hold although room is promised to others */
};

static inline bool sleep_has_begun(const struct sleep *sleep) {
  return sleep->state == FALLING_ASLEEP || sleep->state == ASLEEP;
}

/* sleep.c. sleep_list and pager_can_give never drop the lock. */

/* Fills the queue with the pages for which `distance` is not NEVER, the least first. */
void sleep_list(struct pager *pager, uint64_t (*distance)(const struct pager *, struct movable *));
/* Returns the bytes that sleep would give back with no copy. `*with_data` is set to those whose
 * contents would need host memory. */
uint64_t pager_can_give(const struct pager *pager, bool may_pause, uint64_t *with_data);

void pager_begin_sleep(struct pager *pager, uint64_t goal);
enum sleep_result pager_continue_sleep(struct pager *pager, bool may_pause);

/* waking.c */

/* Begins to wake, for a call of the program's while sleep_has_begun. Can wait. */
void pager_wake(struct pager *pager);
/* Asks other processes for room, before this one sends pages off for lack of it. */
void pager_seek_room(struct pager *pager);
/* The mover's step while the state is WAKING. */
void pager_continue_waking(struct pager *pager);
/* The page that is to come back next, or null. Never drops the lock. */
struct movable *pager_next_to_wake(struct pager *pager);
/* The bytes that a new frame of `bytes` must leave free for processes that were waiting first. */
uint64_t pager_promised_room(struct pager *pager, uint64_t bytes);
