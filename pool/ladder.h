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
  EFFORT_ADVANCE, /* advances: pending memory of any zone or stream, stitched if need be */
  EFFORT_SPILL,   /* host pages */
  EFFORT_LAST,    /* the room on the card that the other efforts leave free */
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

/* The `how` of a request that got an advance. */
extern const char rescued_by_reuse[];

/* A waiting process's place in the queue for a card. */
enum verdict {
  VERDICT_TRY,   /* ask the driver: that takes nothing from an earlier waiter */
  VERDICT_HOLD,  /* an earlier waiter goes first. At the deadline, ask the driver all the same */
  VERDICT_YIELD, /* stop waiting: it cannot help, or this waiter must fail to end a deadlock */
};

/* The parts of steps that reach outside the pool. `self` is passed to each. */
struct outer_steps {
  void *self;
  /* Asks other caches in the process to empty themselves, and returns false if there were none.
   * Null if the step is turned off. */
  bool (*flush)(void *self);
  /* Whether to fail now, for a caller that will empty its own cache and ask again. */
  bool (*defer)(void *self);
  /* Asks an idle process to make way. The call needs `wanted` free bytes on the card, or 0 if that
   * is unknown, and the card has `room`. Repeat it while it returns true: the ask is open. May be
   * null. */
  bool (*ask)(void *self, uint64_t wanted, uint64_t room);
  /* Called while waiting for other processes, with the card's free bytes. */
  enum verdict (*poll_queue)(void *self, uint64_t room);
  /* Returns the bytes that lie unused in the cache of the requesting framework, if its data and
   * this request would fit the card without them; otherwise 0. The result caps the pool's spilled
   * bytes. `room` is what the card and the limit have left. Called only for a spillable demand, in
   * a pool with `may_cover` and no `spill`. */
  uint64_t (*stranded)(void *self, uint64_t room);
  uint64_t wait; /* ns */
};

/* What the call that ran out of memory needs. */
struct demand {
  uint64_t bytes;    /* 0 if only the driver knows, and then the limit does not apply */
  bool ordered;      /* the arena serves it */
  bool from_mempool; /* the driver serves it in stream order */
  bool spillable;    /* host pages can serve it */
  struct outer_steps outer;
};

/* Private to the pool; it is here so that it can lie on the caller's stack. */
struct ladder {
  struct pool *pool;
  struct demand demand;
  struct ladder_report report;
  enum effort effort;
  enum step row;          /* the step that the climb has reached */
  unsigned visits[STEPS]; /* how often it has come to each row */
  unsigned tries;         /* attempts during this visit */
  bool is_over;
  enum step timed;     /* the step whose time and gain are being measured, or STEPS */
  uint64_t timed_from; /* ns */
  uint64_t gain_from;  /* that step's measure of gain, at `timed_from` */
  uint64_t trimmed;    /* released bytes that came from the driver's pools and graphs */
  uint64_t progress;   /* the pool's retired and returned bytes, before the last attempt */
  uint64_t drain_left; /* ns */
  uint64_t drain_goal; /* pool_retired once all that was pending at the drain's start has retired */
  uint64_t wait_deadline;
  uint64_t interval; /* ns between two polls */
};

void ladder_start(struct ladder *ladder, struct pool *pool, struct demand demand);

/* Climbs until another attempt is worth making, and sets its effort. False if the call is to
 * fail. */
bool ladder_next(struct ladder *ladder, enum effort *effort);

const struct ladder_report *ladder_finish(struct ladder *ladder);
