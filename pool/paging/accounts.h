/* Counts what paging costs, for the figures of pool/traffic.h. They are only reported, and decide
 * no page's place. All of it is under the pages' lock. */
#pragma once

#include "pool/paging/costs.h"
#include "pool/traffic.h"

/* What the censuses found while the log's period was of one binary magnitude. A first step shows
 * the period of a layer, so the magnitude that lasts for the most calls is taken for the job's. */
struct step_need {
  uint64_t calls, peak, batch, other;
};

enum { PERIOD_MAGNITUDES = 32 };

struct steps {
  uint64_t count, began_at;     /* the second is a call */
  uint64_t least, least_before; /* bytes in use, in this step and in the last */
  unsigned rises;               /* steps in a row whose least was above that of the one before */
  uint64_t gradients_at;        /* the last call whose census found many, or 0 */
  uint64_t next_census, next_peak_census; /* calls */
  struct step_need needs[PERIOD_MAGNITUDES];
};

/* The later steps of a job, which leave out its start: the last half to three quarters of the calls
 * that it has made since some pages had no room. */
struct later_steps {
  uint64_t calls, ended_at; /* the second is ns */
  struct moment {
    uint64_t ns, waited_ns;
  } began, next; /* at the last two powers of two */
};

struct accounts {
  uint64_t away, peak_need, to_card, to_host, stalled_ns, in_place_ns;
  uint64_t by_kind[DATA_KINDS + 1]; /* the last is for data of no known kind */
  struct steps steps;
  struct later_steps later;
};

/* accounts.c */

/* The page has been copied to that place. */
void accounts_note_copy(struct pager *pager, const struct movable *page, enum place to);
/* A call has all its pages, and is about to be queued. This may give its reach a timing. */
void accounts_note_call(struct pager *pager, struct reach *reach);
/* The device took `ns` for what was timed. */
void accounts_note_timing(struct pager *pager, const struct timing *timing, uint64_t ns);
struct traffic accounts_read(struct pager *pager);

/* steps.c */

/* For each call that reaches a page, with the bytes in use. */
void steps_note_call(struct pager *pager, uint64_t need);
bool steps_grow(const struct steps *steps);
bool steps_train(const struct steps *steps, const struct log *log);
struct step_need steps_need(const struct steps *steps);
