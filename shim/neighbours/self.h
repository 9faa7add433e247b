/* This process among its neighbours, and the lock over all of the module's state. */
#pragma once

#include "shim/neighbours/folder.h"

struct self {
  uint64_t process; /* never 0 */
  struct folder shared;
};

/* Takes the lock, with cancellation off until self_unlock, which also puts errno back. */
const struct self *self_lock(void);
void self_unlock(void);

/* A record of this process with no counters. `card` may be null. */
void self_describe(enum record_kind kind, const struct card *card, struct record_key *key,
                   struct record *record);

/* The parts of neighbours_after_fork. */
void publish_after_fork(void);
void queue_after_fork(void);
