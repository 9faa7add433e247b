/* Counts what paging costs, for the figures of pool/traffic.h. They decide no page's place, though
 * `peak_need` bounds the host copies that are kept. All of it is under the pages' lock. */
#pragma once

#include "pool/paging/costs.h"
#include "pool/traffic.h"

/* A census counts the bytes of the regions that a smaller batch would shrink. This is what the
 * censuses found while the log's period lay between one power of two and the next. A job's first
 * step shows only the period of a layer, so steps_need takes the record with the most `calls`. The
 * other fields are bytes; see `batch_need` and `other_need` in struct traffic. */
struct step_need {
  uint64_t calls, peak, batch, other;
};

enum { PERIOD_MAGNITUDES = 32 };

struct steps {
  uint64_t count, began_at;     /* steps so far, and the call at which this one began */
  uint64_t least, least_before; /* the fewest bytes in use, in this step and in the last */
  unsigned rises;               /* steps in a row whose least was above that of the one before */
  uint64_t gradients_at; /* the last call whose census found many tensors like gradients, or 0 */
  uint64_t next_census, next_peak_census; /* calls */
  struct step_need needs[PERIOD_MAGNITUDES];
};

/* The later steps of a job, which leave out its start: the last half to three quarters of the calls
 * that it has made since some pages had no room. */
struct later_steps {
  uint64_t calls, ended_at; /* the count so far, and the time in ns of the last call or timing */
  struct moment {
    uint64_t ns, waited_ns;
  } began, next; /* when `calls` reached the last two powers of two */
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
/* A call has all its pages, and is about to be queued. This may set `reach->timing`. */
void accounts_note_call(struct pager *pager, struct reach *reach);
/* The device took `ns` for what was timed. */
void accounts_note_timing(struct pager *pager, const struct timing *timing, uint64_t ns);
struct traffic accounts_read(struct pager *pager);

/* steps.c */

/* For each call that reaches a page while the pager `is_short`. `need` is the bytes in use. */
void steps_note_call(struct pager *pager, uint64_t need);
/* Whether each of the last few steps needed more than the one before. */
bool steps_grow(const struct steps *steps);
/* Whether the job seems to train: a recent census found tensors like gradients. */
bool steps_train(const struct steps *steps, const struct log *log);
struct step_need steps_need(const struct steps *steps);
