/* The pager's parts, and what they call of each other. pool/paging.h has its interface.
 *
 * A function needs the pages' `lock` unless it says otherwise. The mover holds `map_lock` through
 * each of its rounds, so no page or address ends during one, and drops `lock` for the driver's
 * calls. A "call" as a point in time is a number of the log: see log.h. */
#pragma once

#include "pool/paging/accounts.h"
#include "pool/paging/buffers.h"
#include "pool/paging/costs.h"
#include "pool/paging/log.h"
#include "pool/paging/search.h"
#include "pool/paging/sleep.h"

struct channel_state {
  struct fences fences;
  struct queue queue; /* with no context until it is open */
};

struct pager {
  struct budget *budget;
  struct pages *pages;
  _Atomic bool follows;  /* the pager has started, and has a record of each page */
  _Atomic bool is_short; /* pages have lacked room on the card; the heaps are empty until then */

  struct regions regions;
  struct tracks tracks;
  struct log log;
  struct costs costs;
  struct accounts accounts;
  struct search search;
  struct sleep sleep;
  struct buffers buffers;
  struct channel_state channels[CHANNELS];

  struct slab records;
  uint64_t serials, marks; /* the last page's serial, and the number of the last reach begun */
  size_t page_count;
  struct link all; /* every page, by `listed` */
  struct link lists[PAGE_STATES];
  struct link wanted[PLACES], copied; /* see the links of these names in struct movable */
  struct heap coming;                 /* away, with a forecast: the next to be used comes first */
  struct heap furthest; /* mapped on the card, with data and a forecast: the last needed is first */
  struct heap oldest;   /* as `furthest`, with no forecast: the least recently used is first */
  /* Mapped on the card, with no data. Those that are offered or have no forecast come first, and
   * within each group the last to be needed. */
  struct heap empties;
  uint64_t leaving_bytes, empty_bytes; /* card frames of departing pages, and of `empties` */
  uint64_t wanted_bytes;               /* card frames that waiting calls lack */
  uint64_t loading_bytes, data_bytes;  /* of the pages in PAGE_LOADING, and of all with data */
  uint64_t refreshed_at;               /* the call at which lapsed forecasts were last dropped */
  gauge away_count;                    /* pages that are not mapped */

  struct reach spare;     /* the arrays of an ended reach, for the next one to reuse */
  uint64_t waiting_bytes; /* of all the pages that waiting calls reach */
  unsigned waiters;
  atomic_uint changes; /* futex word: incremented when waiters should look again */
  bool needs_seal;     /* a departure may wait for a fence that is not recorded yet */

  uint64_t owed, owed_until; /* bytes that pager_evict keeps free, and until when (ns) */
  uint64_t work_at_release;  /* `tracks.work` at the last pager_release_host */
  uint64_t evicted_at;       /* the call of the last pager_evict */
  uint64_t full_until;       /* ns: the card counts as full, since it refused a frame */
  uint64_t saves_not_before; /* ns: the back-off after a failed unmap or save */
  uint64_t pause_not_before; /* ns: the back-off after a pause that did not come */
  unsigned pauses_missed;    /* each doubles the wait for the next pause */
  bool must_lower;           /* the plan has put a page in place that can only move in a pause */

  uint64_t planned_at, copied_at; /* the calls of the last plan and of the last copy */
  uint64_t anticipated,
      anticipated_until; /* see pager_anticipate: bytes sent, and the call of the peak */
  bool is_unsettled;     /* something has happened that the plan did not expect */
  uint64_t changes_seen; /* a bit for each recent comparison: 1 if the page had changed again */

  atomic_bool has_mover, mover_sleeps;
  atomic_uint mover_calls; /* futex word: incremented when the mover has new work */
  bool has_departures;     /* mover_admit must look at the PAGE_GOING list again */
  unsigned suspensions;    /* under `map_lock` */
  /* Used only by the mover */
  unsigned seen_calls, track_errors; /* `mover_calls` at its last round; failed polls in a row */
  uint64_t progress;                 /* tracks_progress when mover_admit last looked */
  uint64_t worked_at;                /* ns */
  uint64_t copies;                   /* queued so far */

  gauge moved, paused_ns; /* bytes copied, and the time spent in pauses */
};

static inline bool pager_unmaps(const struct pager *pager) { return pager->budget->unmaps; }
static inline void pager_lock(const struct pager *pager) { lock(&pager->pages->lock); }
static inline void pager_unlock(const struct pager *pager) { unlock(&pager->pages->lock); }

/* Beyond any call's number, so that adding it to a key sorts a page behind all others. */
#define FAR (UINT64_C(1) << 61)

static inline uint64_t pager_spare_bytes(const struct pager *pager) {
  return gauge_read(&pager->pages->frames.spare_bytes[PLACE_CARD]);
}

/* The bytes of the card's frames that are spare, or can be had without sending another page off. */
static inline uint64_t pager_bytes_to_come(const struct pager *pager) {
  return pager_spare_bytes(pager) + pager->empty_bytes + pager->leaving_bytes;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a name
#define PAGER_EACH(name, pager)                                                                    \
  for (struct movable *name = OWNER((pager)->all.next, struct movable, listed);                    \
       &name->listed != &(pager)->all; name = OWNER(name->listed.next, struct movable, listed))
// NOLINTEND(bugprone-macro-parentheses)

/* The page that has been in a state for longest, or null. */
static inline struct movable *pager_first(const struct pager *pager, enum page_state state) {
  const struct link *list = &pager->lists[state];
  return list_is_empty(list) ? NULL : OWNER(list->next, struct movable, member);
}

static inline struct movable *heap_page(const struct heap *heap, size_t place) {
  return place < heap->count ? OWNER(heap->entries[place], struct movable, entry) : NULL;
}

/* pager.c. These take the pages' locks themselves, unless they say otherwise. Those with a pool_
 * namesake do as pool/paging.h or pool/pool.h says. */

void pager_init(struct pager *pager, struct pages *pages);
void pager_destroy(struct pager *pager);
/* Needs the arena's lock. False if the host has no memory. The caller then adds the arena's blocks
 * as regions. */
bool pager_start(struct pager *pager);
/* Can wait: if the block cannot be recorded or searched, this calls pager_keep_mapped. */
void pager_add_block(struct pager *pager, enum region_kind kind, struct span span, void *context);
/* Around the free of the block that starts at `address`. In between, no search reads a REGION_FIXED
 * block. */
struct ending pager_begin_free(struct pager *pager, enum region_kind kind, uint64_t address);
void pager_end_free(struct pager *pager, struct ending ending, bool is_freed);
int pager_keep_mapped(struct pager *pager);
void pager_close_context(struct pager *pager, const void *context);
void pager_tick(struct pager *pager);
/* Gives back the frames on the card that have had no page for `age` ms, and returns their bytes. */
uint64_t pager_release_frames(struct pager *pager, uint32_t age);
/* Gives back the spare host frames and buffers that have been unused for `age` ms, and drops the
 * host copies of pages that have been back on the card for COPY_IS_KEPT ms. Buffers are kept that
 * long too while the job is at work. With an `age` of 0, no such time applies. */
void pager_release_host(struct pager *pager, uint32_t age);
/* Needs both of the pages' locks. Gives back the chunks of buffers that have been unused for `age`
 * ms, but only if every track is idle. */
void pager_release_buffers(struct pager *pager, uint32_t age);

/* movable.c */

extern const struct page_watcher pager_watcher;

void movable_set_state(struct pager *pager, struct movable *page, enum page_state state);
/* Puts the page in the heap, the `wanted` list and the sums that its fields now call for. */
void movable_refile(struct pager *pager, struct movable *page);
/* Notes that the page has data, since a call reaches it. Ignored if it has no region and is not
 * raw. */
void movable_fill(struct pager *pager, struct movable *page);
/* The page's last region has ended, so the page is empty unless it is raw. */
void movable_note_vacancy(struct pager *pager, struct movable *page);
/* Has a page leave once its uses have retired. False if it is held, is not in PAGE_MAPPED, or may
 * not go away. */
bool movable_send(struct pager *pager, struct movable *page);
/* Whether the page can be unmapped while the device runs, as far as is known. */
bool movable_may_go_away(const struct pager *pager, const struct movable *page);
/* Sets whether the hold's call waits for its page. */
void movable_want(struct pager *pager, struct hold *hold, bool is_wanted);
void movable_drop_buffer(struct pager *pager, struct movable *page);
/* Sets `is_short` for good, and fills the heaps. */
void pager_note_shortage(struct pager *pager);

/* reach.c. pager_begin_work and pager_end_work take the lock themselves. */

int pager_begin_work(struct pager *pager, const struct work *work, struct reach *reach);
void pager_end_work(struct pager *pager, struct reach *reach);
/* Adds a page to the reach that was begun last, unless it is there. False if the host has no
 * memory. */
bool reach_add_page(struct pager *pager, struct reach *reach, struct movable *page);
void reach_begin(struct pager *pager, struct reach *reach, enum work_kind kind);
/* Caps the `passes` of the holds on the pages of `span`, which must be an operand's span. */
void reach_limit_passes(const struct pager *pager, struct reach *reach, struct span span,
                        uint32_t passes);
/* Releases the holds, sends off the pages that are to go after this call, and frees the arrays. */
void reach_end(struct pager *pager, struct reach *reach);

/* Null if the page has ended. */
static inline struct movable *hold_page(const struct hold *hold) {
  return hold->page->serial == hold->serial ? hold->page : NULL;
}

/* room.c. pager_obtain and pager_evict can wait, and drop the lock for it. */

/* Waits until each page of the reach is mapped, and holds it. After an error, `*failed` is the text
 * for the backend's paging_failed. */
int pager_obtain(struct pager *pager, struct reach *reach, const char **failed);
bool pager_evict(struct pager *pager, uint64_t room);
/* Stops keeping the room that pager_evict made, once its request is over. Takes the lock itself. */
void pager_end_eviction(struct pager *pager);
/* If the data grows faster than the plan expects, sends more pages off ahead of the peak. */
void pager_anticipate(struct pager *pager);
/* The bytes that the card and the limit leave for new frames, by the last sample. Negative if
 * frames must be given back, for pager_evict or for sleep. */
int64_t pager_room(const struct pager *pager);
/* The bytes of the card that pages which are not fixed may have. `*total` is set to the bytes of
 * all such pages. */
uint64_t pager_capacity(const struct pager *pager, uint64_t *total);

/* relocate.c: moves between the card and in place. All can wait, and drop the lock for it. */

/* Adds the call's passes to `paid` of its pages in place, and brings to the card those for which
 * that has reached the price of a move. */
void pager_lift(struct pager *pager, struct reach *reach);
/* In a pause, puts pages that cannot go away in place, until the card has `bytes` more room. */
void pager_lower(struct pager *pager, uint64_t bytes);
/* Holds the pages of the reach, on the card where it can. STATUS_FULL if they cannot all be there,
 * and STATUS_BUSY if another attempt may bring them. */
int pager_fetch(struct pager *pager, struct reach *reach);

/* plan.c */

/* Chooses the gaps in which pages leave, and the pages that stay in place, if a new plan is due. */
void pager_plan(struct pager *pager);
/* The least slack: the bytes of the card that the plan leaves for pages on their way. */
uint64_t pager_least_slack(const struct pager *pager);
/* Whether a page is likely to need a copy when it next leaves. */
bool pager_expects_change(const struct pager *pager, const struct movable *page);

/* mover.c. Call pager_move and pager_rest with no lock. pager_call_mover needs none. */

uint64_t pager_move(struct pager *pager);
void pager_rest(struct pager *pager, uint64_t ns);
/* Tells the mover that it has new work, and starts its thread if need be. */
void pager_call_mover(struct pager *pager);
/* Wakes the threads that wait on `changes`. */
void pager_tell_waiters(struct pager *pager);
/* With `map_lock` alone: waits for the mover's copies and kernels on one page, or on all for
 * null. */
void pager_quiesce(struct pager *pager, const struct movable *page);
/* departures.c: if the page's new digest matches its buffer's, no copy is needed; otherwise the
 * page is queued for saving. `digest` is null if the hash failed. */
void mover_compare(struct pager *pager, struct movable *page, const struct digest *digest);

/* channels.c */

int pager_open_channel(struct pager *pager, enum channel channel);
/* With `map_lock` alone: records a fence behind the channel's work. If it cannot, it waits for that
 * work and sets `*seqno` to 0. */
int pager_seal_channel(struct pager *pager, enum channel channel, uint64_t *seqno);
/* STATUS_BUSY until that seqno has retired. */
int pager_poll_channel(struct pager *pager, enum channel channel, uint64_t seqno);
int pager_await_channel(struct pager *pager, enum channel channel);
