/* The log of calls, and the forecast that it gives: this step will go as an earlier one went.
 *
 * Calls that reach a page are numbered from 1. The log follows the stretch that lies `period` calls
 * back for as long as it matches. Under the pages' lock. */
#pragma once

#include "pool/paging/regions.h"

/* Each is a ring, by its records' numbers. */
enum {
  CALLS_KEPT = 1 << 16,
  OPERANDS_KEPT = 1 << 18,
  TOUCHES_KEPT = 1 << 20,
  FAMILIES_KEPT = 1 << 12
};

enum { SAME_SCALE = 64 };

/* A call's use of one page, and the gap that follows. */
struct touch {
  struct movable *page; /* null if an earlier operand of the call has it too */
  uint32_t serial;      /* the low half of the page's */
  uint32_t gap;         /* calls until the next use; a forecast until then, or 0 if there is none */
  uint32_t full_for;    /* of those, the ones before the page was empty; 0 if it never was */
  uint16_t passes;      /* in PASS */
  bool goes;            /* the plan sends the page to the host */
  bool is_offered;      /* the plan takes its frame once it is empty */
};

struct logged_operand {
  uint64_t serial; /* of its region, or 0 */
  uint64_t first_touch;
  uint32_t touch_count, offset;
};

struct logged_call {
  uint64_t code;
  uint64_t family; /* the code, but all kernels that work in tiles have one */
  /* The anchor is the long operand that lay unused for longest. It tells one layer from the next.
   */
  uint64_t anchor, anchor_born;
  uint64_t same_anchor, same_family; /* the call before with that, or 0 */
  uint64_t layout;                   /* the sum of its long operands' addresses */
  uint64_t first_operand, first_touch;
  uint64_t data_bytes; /* of the pages that had data when it began */
  uint64_t group_peak; /* in the first call of a group: the one that has the most of those */
};

struct rings {
  uint64_t last_in_family[FAMILIES_KEPT]; /* by its hash */
  struct logged_call calls[CALLS_KEPT];
  struct logged_operand operands[OPERANDS_KEPT];
  struct touch touches[TOUCHES_KEPT];
};

struct log {
  struct rings *rings;
  uint64_t now, oldest;                /* the next call, and the first that is still whole */
  uint64_t operand_count, touch_count; /* since the start */
  uint64_t period;                     /* or 0 */
  uint64_t misses;                     /* a bit for each of the last calls that did not match */
  uint64_t strays;      /* and for each of the last empty pages that was used unlike its forecast */
  uint64_t scale;       /* how fast the data grows now, against that stretch; in SAME_SCALE */
  uint64_t jumped_at;   /* the call at which the period was last found anew */
  uint64_t compared_at; /* and at which its layout was last compared with earlier ones */
};

/* What a call reaches through one region, or as a part of a graph. */
struct operand {
  struct region *region; /* or null */
  uint64_t serial;       /* of that */
  struct span span;
  uint32_t offset;
  uint32_t page_count;
  bool has_parts; /* the guess at its use ended at a page that another word has pointed to */
};

/* Null if it has none, or that has ended. */
static inline struct region *operand_region(const struct operand *operand) {
  return operand->region && operand->region->serial == operand->serial ? operand->region : NULL;
}

/* A page that a call reaches. */
struct hold {
  struct movable *page;
  uint64_t serial;
  uint64_t bytes;    /* of the page, that the call is likely to use */
  uint64_t distance; /* for sorting */
  uint32_t passes;   /* in PASS */
  bool is_held, is_wanted, goes;
};

/* False if the host has no memory. */
bool log_init(struct log *log);
void log_destroy(struct log *log);

static inline struct logged_call *log_call(const struct log *log, uint64_t number) {
  return &log->rings->calls[number % CALLS_KEPT];
}

static inline struct touch *log_touch(const struct log *log, uint64_t number) {
  return &log->rings->touches[number % TOUCHES_KEPT];
}

/* Null if the page has ended. */
static inline struct movable *touch_page(const struct touch *touch) {
  return touch->page && (uint32_t)touch->page->serial == touch->serial ? touch->page : NULL;
}

/* Null if the log no longer has it. */
static inline struct touch *log_last_touch(const struct log *log, const struct movable *page) {
  return page->touch && page->last >= log->oldest ? log_touch(log, page->touch - 1) : NULL;
}

/* Whether the page's next use has a forecast that is not long overdue. */
static inline bool log_foresees(const struct log *log, const struct movable *page) {
  return page->next != NEVER && page->next + 64 + log->period / 16 >= log->now;
}

/* Whether new tensors lie where their forerunners did, so that an empty page has a forecast too. A
 * cache that grows, or a batch whose length varies, lies elsewhere in each step. */
static inline bool log_foresees_births(const struct log *log) {
  return __builtin_popcountll(log->strays) <= 16;
}

/* Calls until its next use. With no forecast, it is taken to stay unused for as long again. */
static inline uint64_t log_distance(const struct log *log, const struct movable *page) {
  return log_foresees(log, page) ? minus(page->next, log->now) : minus(log->now, page->last);
}

/* Whether its data is of the kind that each period makes anew. */
static inline bool log_finds_young(const struct log *log, const struct movable *page) {
  return page->was_emptied && log->now - page->filled_at < log->period;
}

/* forecast.c: begins the record of call `now`, and finds the period for it. */
void log_align(struct log *log, uint64_t code, const struct reach *reach, uint64_t data_bytes);
/* The most by which the pages with data are to grow from now until that call, and when. */
struct growth_ahead {
  uint64_t bytes, call;
} log_growth(const struct log *log, uint64_t until);
/* log.c: ends that record. Each page gets its forecast, and each hold says whether it goes. */
void log_add(struct log *log, const struct pages *pages, struct reach *reach);
