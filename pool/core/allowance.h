/* How many idle bytes a process may keep on a card. Thread-safe.
 *
 * The allowance starts at 5% of the card. It grows by the bytes that were given back and that the
 * program took again within `settings.idle`. After each period of that length, the growth is cut to
 * the period's peak of idle bytes, or to 0 if the peak was within the 5%. On a nearly full card the
 * allowance is at most 2 MiB. */
#pragma once

#include "pool/base/lock.h"
#include "pool/core/budget.h"

struct allowance {
  struct budget *budget;
  uint64_t base;   /* 5% of the card, or 0 if `settings.idle` is 0 */
  gauge earned;    /* the growth beyond `base` */
  gauge given;     /* bytes given back lately, and not yet taken again */
  gauge peak_idle; /* the most idle bytes since `period_start` */
  pthread_mutex_t lock;
  uint64_t taken_before;           /* the budget's `taken` when it was last compared with `given` */
  uint64_t given_at, period_start; /* ns */
};

void allowance_init(struct allowance *allowance, struct budget *budget);

uint64_t allowance_bytes(struct allowance *allowance);

/* Call with the bytes that are idle whenever they are compared with the allowance. */
static inline void allowance_note_idle(struct allowance *allowance, uint64_t idle) {
  gauge_raise(&allowance->peak_idle, idle);
}

/* These bytes went back only because the allowance was too small. */
void allowance_note_given(struct allowance *allowance, uint64_t bytes);

void allowance_tick(struct allowance *allowance, uint64_t now);
