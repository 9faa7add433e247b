/* What the pager knows of a page. All of it is under the pages' lock. */
#pragma once

#include "pool/base/heap.h"
#include "pool/pages/pages.h"
#include "pool/paging/tracks.h"

/* In place of a call's number. */
#define NEVER UINT64_MAX

/* In the order of a trip to the host and back. Up to PAGE_SEARCHED, a use puts the page back in
 * PAGE_MAPPED at once, unless it `insists`. From PAGE_CLEARED on, only the holder of `map_lock`
 * changes its state, which as a rule is the mover. */
enum page_state {
  PAGE_MAPPED,
  PAGE_GOING,    /* still mapped, until its uses have retired */
  PAGE_SEARCHED, /* still mapped, until the search for pointers to it is over */
  PAGE_CLEARED,  /* nothing can reach it, and it is being unmapped */
  PAGE_UNHASHED, /* unmapped; a hash is to show whether its buffer is current */
  PAGE_HASHING,
  PAGE_UNSAVED, /* unmapped, and waiting for its copy to the host */
  PAGE_SAVING,
  PAGE_AWAY,
  PAGE_LOADING,
  PAGE_ARRIVED, /* its contents are in its frame, which is yet to be mapped */
  PAGE_STATES
};

struct movable {
  struct link member; /* in the pager's list for its state, longest there first */
  struct link listed; /* in the pager's `all` */
  struct page *page;
  uint64_t serial; /* 0 once the page has ended; the record stays readable */
  enum page_state state;
  struct heap *heap; /* that `entry` is in, or null */
  struct heap_entry entry;
  uint64_t *sum; /* the pager's figure that counts its bytes, or null */

  /* Its contents */
  uint32_t live;    /* how many regions lie on it */
  bool has_data;    /* a call has reached it since it last had no region */
  bool is_raw;      /* it never counts as empty, even with no region on it */
  bool was_emptied; /* it has lost its data before */
  bool is_counted_as_spilled;
  /* The run on it has ended; and that run was a suspect. See regions_restore_runs. */
  bool has_lost_its_run, is_suspect;
  uint64_t filled_at;     /* the call at which it got its data */
  struct span captured;   /* covers the operands of graphs' nodes that lie on it */
  bool has_lost_a_tensor; /* a tensor on it has ended since `captured` was first set */

  /* Its uses */
  struct uses uses;
  uint32_t holds;      /* calls that have been promised its mapping, and are not queued yet */
  uint32_t wants;      /* calls that wait for it */
  struct link wanted;  /* in the pager's `wanted`, while it is away and has `wants` */
  int error;           /* the status for the calls that wait, or STATUS_OK */
  const char *failure; /* what failed, for the backend's paging_failed */
  uint64_t mark;       /* the pager's `marks` when a reach last added it */
  size_t hold;         /* its index in that reach's `holds` */
  uint64_t last, next; /* the call of its last use or 0; the forecast of its next or NEVER */
  uint64_t touch;      /* the number of its last touch in the log, plus 1; or 0 */
  bool is_named;       /* a word has pointed to it, in a region that is not a tensor */
  bool is_guessed;     /* it lies in a block of many tensors, so a call may use it unnoticed */

  /* Where it is to be */
  bool stays_mapped;  /* it has escaped for good */
  bool prefers_host;  /* the plan has put it in place */
  bool overflows;     /* this once, it is to come back in place */
  bool insists;       /* a use does not cancel its departure, but waits for its return */
  bool is_unsearched; /* it is moving in a pause, and may hold pointers */
  bool is_forced;     /* it is leaving for a waiting call, an eviction or sleep, not by the plan */
  bool is_offered;    /* when it is empty, any page that is needed sooner may have its frame */
  uint8_t refusals;   /* failed attempts to bring it to the card; each doubles the price */
  uint32_t paid;      /* passes over it in place, in PASS, towards PRICE_OF_A_MOVE */
  uint64_t paying_since; /* the call before the first of the passes in `paid` */
  uint64_t escaped_at;   /* the call at which a search last kept it from leaving, or 0 */
  uint64_t search;       /* the number of the last search or hash that read it */

  /* Its trip */
  uint64_t buffer;    /* the address of its host buffer, or 0 */
  struct link copied; /* in the pager's `copied` while it has a buffer and a card frame */
  struct digest digest;
  bool is_hashed;      /* `digest` is the hash of what the buffer holds */
  bool has_new_digest; /* `digest` is the hash of the contents that are being saved */
  uint8_t departures; /* counts its unmaps for RETEST_INTERVAL; set to 2 when it is found changed */
  uint32_t arrived_at; /* ms, by budget_time */
  int8_t changes;      /* comparisons in a row that found it changed; -1 if the last did not */
  uint64_t seqno;      /* the fence behind its copy, on TO_HOST or TO_CARD */

  /* For the plan being made */
  uint64_t first_touched;     /* the period's first call that uses it, or NEVER */
  uint32_t heat, most_passes; /* the sum and the maximum of its passes in the period */
  size_t choice;              /* the index of its offer that was taken last, plus 1; or 0 */
};

/* The most that `changes` counts to. A page that has changed once may only have been filled; one
 * that has changed this often in a row is expected to go on changing. */
enum { CHANGES_OF_A_HABIT = 2 };

/* Passes are counted in fixed point, and this is one whole read of a page. */
enum { PASS = 16 };
/* Moving a page to the card from in place, and another out for it, costs about this many passes. */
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
