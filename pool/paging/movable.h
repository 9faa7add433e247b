/* What the pager knows of a page. All of it is under the pages' lock. */
#pragma once

#include "pool/base/heap.h"
#include "pool/pages/pages.h"
#include "pool/paging/tracks.h"

/* In place of a call's number. */
#define NEVER UINT64_MAX

/* In the order of a trip to the host and back. A use sets a page in the first three to PAGE_MAPPED
 * at once; from then on only the mover changes its state. */
enum page_state {
  PAGE_MAPPED,
  PAGE_GOING,    /* still mapped, until its uses have retired */
  PAGE_SEARCHED, /* still mapped, until the search for pointers to it is over */
  PAGE_CLEARED,  /* nothing can reach it, and it is being unmapped */
  PAGE_UNHASHED,
  PAGE_HASHING,
  PAGE_UNSAVED,
  PAGE_SAVING,
  PAGE_AWAY,
  PAGE_LOADING,
  PAGE_ARRIVED, /* its contents are in its frame, which is yet to be mapped */
  PAGE_STATES
};

struct movable {
  struct link member; /* in the pager's list for its state, longest there first */
  struct link listed; /* among all */
  struct page *page;
  uint64_t serial; /* 0 once it has ended, when the record stays readable */
  enum page_state state;
  struct heap *heap; /* that `entry` is in, or null */
  struct heap_entry entry;
  uint64_t *sum; /* the pager's figure that counts its bytes, or null */

  /* Its contents */
  uint32_t live;    /* regions on it */
  bool has_data;    /* a call has reached it since it last had no region */
  bool is_raw;      /* it keeps its data with no region on it too */
  bool was_emptied; /* it has lost its data before */
  bool is_counted_as_spilled;
  bool has_lost_its_run, is_suspect; /* see regions_restore_runs */
  uint64_t filled_at;                /* the call at which it got its data */
  struct span captured;              /* covers the operands of graphs' nodes that lie on it */
  bool has_lost_a_tensor;            /* since the first of those */

  /* Its uses */
  struct uses uses;
  uint32_t holds;     /* calls that have been promised its mapping, and are not queued yet */
  uint32_t wants;     /* calls that wait for it */
  struct link wanted; /* among the pager's, while it is away and there are any */
  int error;          /* for them, with what failed */
  const char *failure;
  uint64_t mark;       /* of the last resolve that came to it */
  size_t hold;         /* its place among the holds of that one */
  uint64_t last, next; /* calls; the second is a forecast, or NEVER */
  uint64_t touch;      /* of the last call in the log, plus 1; or 0 */
  bool is_named;       /* a word has pointed to it */
  bool is_guessed;     /* it lies in a block of many tensors, so a call may use it unnoticed */

  /* Where it is to be */
  bool stays_mapped;  /* it has escaped for good */
  bool prefers_host;  /* the plan has put it in place */
  bool overflows;     /* this once, it is to come back in place */
  bool insists;       /* no use calls its departure off */
  bool is_unsearched; /* it is moving in a pause, and may hold pointers */
  bool is_forced;     /* it is leaving for a call that waits, and not by the plan */
  bool is_offered;    /* when it is empty, any page that is needed sooner may have its frame */
  uint8_t refusals;   /* how often it has paid for the card in vain */
  uint32_t paid;      /* passes over it in place, in PASS */
  uint64_t paying_since;
  uint64_t escaped_at; /* the call at which a search last kept it from leaving, or 0 */
  uint64_t search;     /* the last one that reads it */

  /* Its trip */
  uint64_t buffer;    /* on the host, or 0 */
  struct link copied; /* among the pager's while it has a buffer and a frame on the card */
  struct digest digest;
  bool is_hashed;      /* the digest is of what the buffer holds */
  bool has_new_digest; /* or of what is being saved */
  uint8_t departures;  /* so far, modulo 256 */
  uint32_t arrived_at; /* the budget's time */
  int8_t changes;      /* comparisons in a row that found it changed; -1 if the last did not */
  uint64_t seqno;      /* of its copy, on the channel for its state */

  /* For the plan being made */
  uint64_t first_touched;
  uint32_t heat, most_passes;
  size_t choice;
};

/* A page that has changed once may only have been filled. One that has done so this often is taken
 * to go on changing. */
enum { CHANGES_OF_A_HABIT = 2 };

/* One pass over a page, in the log's unit. */
enum { PASS = 16 };
/* A move between the card and in place, out and in, costs about this many. */
enum { PRICE_OF_A_MOVE = 3 * PASS };

static inline uint64_t movable_bytes(const struct movable *page) { return page->page->bytes; }

static inline bool movable_is_on_card(const struct movable *page) {
  return page->page->frames[PLACE_CARD];
}

/* A fixed page never moves once it is mapped. */
static inline bool movable_is_fixed(const struct movable *page) {
  return page_stays(page->page) || movable_bytes(page) > PAGE_BYTES_MAX;
}

static inline bool movable_is_mapped(const struct movable *page) {
  return page->state <= PAGE_SEARCHED;
}

/* Where it is mapped next. */
static inline enum place movable_destination(const struct movable *page) {
  return page->prefers_host || page->overflows ? PLACE_HOST : PLACE_CARD;
}
