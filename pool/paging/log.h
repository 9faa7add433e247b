/* The log of calls, and the forecast that it gives: this step will go as an earlier one went.
 *
 * Calls that reach a page are numbered from 1. The log follows the stretch that lies `period` calls
 * back for as long as it matches. Under the pages' lock. */
#pragma once

#include "pool/paging/regions.h"

/* Calls, operands and touches are kept in rings, indexed by their numbers modulo these lengths.
 * Families are kept by their hash. */
enum {
  CALLS_KEPT = 1 << 16,
  OPERANDS_KEPT = 1 << 18,
  TOUCHES_KEPT = 1 << 20,
  FAMILIES_KEPT = 1 << 12
};

/* The log's `scale` when the data grows just as it did one period earlier. */
enum { SAME_SCALE = 64 };

/* A call's use of one page, and the gap that follows. */
struct touch {
  struct movable *page; /* null if an earlier operand of the call has it too */
  uint32_t serial;      /* the low half of the page's serial */
  uint32_t gap;         /* calls until the next use; a forecast until then, or 0 if there is none */
  uint32_t full_for;    /* calls of the gap before the page became empty; 0 if it never did */
  uint16_t passes;      /* in PASS */
  bool goes;            /* the plan sends the page to the host after this use */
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
  /* The anchor is the region of the long operand that lay unused for longest, and tells one layer
   * from the next. These are its serial, or 0, and the call at which it was made. */
  uint64_t anchor, anchor_born;
  uint64_t same_anchor, same_family; /* the last earlier call with this anchor or family, or 0 */
  uint64_t layout;                   /* the sum of its long operands' addresses */
  uint64_t first_operand, first_touch;
  uint64_t data_bytes; /* of the pages that had data when it began */
  uint64_t group_peak; /* in a group's first call: the group's call with the most `data_bytes` */
};

struct rings {
  uint64_t last_in_family[FAMILIES_KEPT]; /* each family's last call, by the family's hash */
  struct logged_call calls[CALLS_KEPT];
  struct logged_operand operands[OPERANDS_KEPT];
  struct touch touches[TOUCHES_KEPT];
};

struct log {
  struct rings *rings;
  uint64_t now, oldest;                /* the next call, and the first whose records are all kept */
  uint64_t operand_count, touch_count; /* since the start */
  uint64_t period;                     /* in calls, or 0 if none is known */
  uint64_t misses;                     /* a bit for each of the last calls that did not match */
  uint64_t strays;      /* a bit for each recent use of an empty page: 1 if far from its forecast */
  uint64_t scale;       /* the data's growth against one period earlier, times SAME_SCALE */
  uint64_t jumped_at;   /* the call at which the period was last found anew */
  uint64_t compared_at; /* the call at which layouts were last compared with earlier periods */
};

/* What a call reaches through one region, or as a part of a graph. */
struct operand {
  struct region *region; /* or null */
  uint64_t serial;       /* of the region */
  struct span span;
  uint32_t offset;
  uint32_t page_count;
  bool has_parts; /* the region seems to hold several tensors: see note_focus */
};

/* Null if the operand has no region, or the region has ended. */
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
  /* Whether it counts in the page's `holds`, or in its `wants`; whether the page leaves
   * afterwards. */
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

/* The page's last use, or null if the log no longer has it. */
static inline struct touch *log_last_touch(const struct log *log, const struct movable *page) {
  return page->touch && page->last >= log->oldest ? log_touch(log, page->touch - 1) : NULL;
}

/* Whether the page's next use has a forecast that is not long overdue. */
static inline bool log_foresees(const struct log *log, const struct movable *page) {
  return page->next != NEVER && page->next + 64 + log->period / 16 >= log->now;
}

/* Whether new tensors lie where those of one period earlier did, so that an empty page has a
 * forecast too. A cache that grows, or a batch whose length varies, lies elsewhere in each step. */
static inline bool log_foresees_births(const struct log *log) {
  return __builtin_popcountll(log->strays) <= 16;
}

/* Calls until the page's next use. With no forecast, the calls since its last use. */
static inline uint64_t log_distance(const struct log *log, const struct movable *page) {
  return log_foresees(log, page) ? minus(page->next, log->now) : minus(log->now, page->last);
}

/* Whether the page's data is of the kind that each period makes anew. */
static inline bool log_finds_young(const struct log *log, const struct movable *page) {
  return page->was_emptied && log->now - page->filled_at < log->period;
}

/* forecast.c: begins the record of call `now`, and finds the period for it. */
void log_align(struct log *log, uint64_t code, const struct reach *reach, uint64_t data_bytes);
/* The most by which the bytes of pages with data are forecast to grow between now and call `until`,
 * and the call of that peak. */
struct growth_ahead {
  uint64_t bytes, call;
} log_growth(const struct log *log, uint64_t until);
/* log.c: ends the record that log_align began, and increments `now`. Sets each page's `next` and
 * each hold's `goes`. */
void log_add(struct log *log, const struct pages *pages, struct reach *reach);
