/* The ladder: what to do between one attempt that ran out of memory and the next.
 *
 *   for (ladder_start(&ladder, pool, demand); out_of_memory && ladder_next(&ladder, &effort);)
 *     attempt(effort);
 *   report = ladder_finish(&ladder);
 *
 * No lock is held while it waits, and every wait has a deadline. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pool;

/* In the order of the table in ladder.c. */
enum step {
  STEP_REUSE,
  STEP_RELEASE,
  STEP_DRAIN,
  STEP_COMPACT,
  STEP_FLUSH,
  STEP_WAIT,
  STEP_SPILL,
  STEPS
};

/* As the explanation, the log and the trace spell it. */
const char *step_name(enum step step);

/* How far an attempt may go. Each effort includes those before it. */
enum effort {
  EFFORT_PLAIN,   /* idle memory, what its stream is ordered behind, and new pages */
  EFFORT_ADVANCE, /* any zone, pending pages at a fresh address, other streams' pending memory */
  EFFORT_SPILL,   /* host pages */
  EFFORT_LAST,    /* the card's headroom */
};

enum step_state {
  STEP_NOT_REACHED,
  STEP_RAN,
  STEP_OFF,
  STEP_SKIPPED, /* it could not have helped */
  STEP_TIMED_OUT,
};

struct step_report {
  enum step_state state;
  uint64_t started; /* ns */
  uint64_t duration;
  uint64_t recovered; /* bytes */
};

static inline bool step_ran(const struct step_report *report) {
  return report->state == STEP_RAN || report->state == STEP_TIMED_OUT;
}

struct ladder_report {
  struct step_report steps[STEPS];
  /* What made the last attempt possible, such as "by spilling to host memory". Null if it was our
   * own idle memory, which the bare driver would have had. */
  const char *how;
};

extern const char rescued_by_reuse[];

/* A waiting process's place in the queue for a card. */
enum verdict {
  VERDICT_TRY,   /* ask the driver: that takes nothing from an earlier waiter */
  VERDICT_HOLD,  /* an earlier waiter goes first. At the deadline, ask the driver all the same */
  VERDICT_YIELD, /* waiting cannot help unless a waiter fails, and this is the one: stop waiting */
};

/* The parts of steps that reach outside the pool. `self` is passed to each. */
struct outer_steps {
  void *self;
  /* Asks other caches in the process to empty themselves. False if there were none; null if off. */
  bool (*flush)(void *self);
  /* Whether to fail now, for a caller that will empty its own cache and ask again. */
  bool (*defer)(void *self);
  /* Asks an idle process to make way, for a call that wants this much free on the card, or an
   * unknown amount for 0. True for as long as that ask is open, so repeat it. May be null. */
  bool (*ask)(void *self, uint64_t wanted, uint64_t room);
  /* Called while waiting for other processes, with the card's free bytes. */
  enum verdict (*poll_queue)(void *self, uint64_t room);
  /* With `may_cover`, and only for a spillable call: the bytes that lie unused in the cache of the
   * framework that asks, if its data and this request would fit the card without them; otherwise 0.
   * That much may be on the host in all. `room` is what the card and the limit have left. */
  uint64_t (*stranded)(void *self, uint64_t room);
  uint64_t wait; /* ns */
};

/* What the call that ran out of memory needs. */
struct demand {
  uint64_t bytes;    /* 0 if only the driver knows; otherwise the limit counts them */
  bool ordered;      /* the arena serves it */
  bool from_mempool; /* the driver serves it in stream order */
  bool spillable;
  struct outer_steps outer;
};

/* Private to the pool; it is here so that it can lie on the caller's stack. */
struct ladder {
  struct pool *pool;
  struct demand demand;
  struct ladder_report report;
  enum effort effort;
  enum step row;          /* of the table: where the climb is */
  unsigned visits[STEPS]; /* how often it has come to each row */
  unsigned tries;         /* attempts during this visit */
  bool is_over;
  enum step timed;     /* the step whose time and gain are being taken, or STEPS */
  uint64_t timed_from; /* ns */
  uint64_t gain_from;
  uint64_t trimmed;    /* of what was released, the part that the driver had kept */
  uint64_t progress;   /* the pool's, before the last attempt */
  uint64_t drain_left; /* ns */
  uint64_t drain_goal; /* the retired bytes once all that was pending at first is among them */
  uint64_t wait_deadline;
  uint64_t interval;
};

void ladder_start(struct ladder *ladder, struct pool *pool, struct demand demand);

/* Climbs until another attempt is worth making. False at the top. */
bool ladder_next(struct ladder *ladder, enum effort *effort);

const struct ladder_report *ladder_finish(struct ladder *ladder);
