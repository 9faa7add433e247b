/* How many idle bytes a process may keep on a card. Thread-safe.
 *
 * It starts at 5% of the card. It grows by what the program takes again soon after it was given
 * back, and shrinks to what was really used in each period of the idle time. On a nearly full card
 * it is one page.
 */
#pragma once

#include "pool/base/lock.h"
#include "pool/core/budget.h"

struct allowance {
  struct budget *budget;
  uint64_t base;
  gauge earned;
  gauge given;     /* given back lately, and not yet taken again */
  gauge peak_idle; /* in this period */
  pthread_mutex_t lock;
  uint64_t taken_before; /* the budget's figure when `given` last changed */
  uint64_t given_at, period_start;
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
