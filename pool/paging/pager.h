/* The pager's parts, and what they call of each other. pool/paging.h has its interface.
 *
 * A function needs the pages' `lock` unless it says otherwise. The mover holds `map_lock` through
 * each of its rounds, so no page or address ends under it, and drops `lock` for the driver's calls.
 */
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
  _Atomic bool follows;  /* it has started, and has a record of each page */
  _Atomic bool is_short; /* some pages have no room on the card. Only then are the heaps kept */

  struct regions regions;
  struct tracks tracks;
  struct log log;
  struct costs costs;
  struct accounts accounts;
  struct search search;
  struct sleep sleep;
  struct buffers buffers; /* under `map_lock` */
  struct channel_state channels[CHANNELS];

  struct slab records;
  uint64_t serials, marks;
  size_t page_count;
  struct link all; /* by `listed` */
  struct link lists[PAGE_STATES];
  struct link wanted[PLACES], copied;
  struct heap coming;   /* away, with a forecast: the next to be used comes first */
  struct heap furthest; /* mapped on the card, with data and a forecast: the last comes first */
  struct heap oldest;   /* the same with no forecast: the least recently used comes first */
  struct heap empties;  /* mapped on the card: offered ones, and then the last to be used, first */
  uint64_t leaving_bytes, empty_bytes; /* of frames on the card that those pages will give up */
  uint64_t wanted_bytes;               /* of frames on the card that waiting calls lack */
  uint64_t loading_bytes, data_bytes;
  uint64_t refreshed_at; /* the call at which lapsed forecasts were last dropped */
  gauge away_count;      /* pages that are not mapped */

  struct reach spare;     /* the arrays of a call that has ended */
  uint64_t waiting_bytes; /* that the calls which wait for pages need of the card */
  unsigned waiters;
  atomic_uint changes; /* moves on when a waiter has something to look at */
  bool needs_seal;     /* a page that is to leave waits for an open fence */

  uint64_t owed, owed_until; /* room that the card is to keep free, and the ns until when */
  uint64_t work_at_release;  /* of the tracks, when host memory was last looked over */
  uint64_t evicted_at;       /* the call at which that was last asked */
  uint64_t full_until;       /* ns: the driver has refused a frame that should have fitted */
  uint64_t saves_not_before; /* ns: a page could not be put on the host */
  uint64_t pause_not_before; /* ns */
  unsigned pauses_missed;
  bool must_lower; /* the plan has put a page in place that can only move in a pause */

  uint64_t planned_at, copied_at; /* calls */
  uint64_t anticipated,
      anticipated_until; /* bytes sent beyond the plan, for the peak at that call */
  bool is_unsettled;     /* something has happened that the plan did not expect */
  uint64_t changes_seen; /* a bit for each of the last comparisons that found a page changed */

  atomic_bool has_mover, mover_sleeps;
  atomic_uint mover_calls; /* moves on when the mover has new work */
  bool has_departures;     /* it has not looked at all pages that are going */
  unsigned suspensions;    /* under `map_lock` */
  /* The mover's own */
  unsigned seen_calls, track_errors;
  uint64_t progress;  /* the tracks', when it last looked at the pages that are going */
  uint64_t worked_at; /* ns */
  uint64_t copies;

  gauge moved, paused_ns;
};

static inline bool pager_unmaps(const struct pager *pager) { return pager->budget->unmaps; }
static inline void pager_lock(const struct pager *pager) { lock(&pager->pages->lock); }
static inline void pager_unlock(const struct pager *pager) { unlock(&pager->pages->lock); }

/* Beyond any call's number, so that adding it to a key sorts a page behind all others. */
#define FAR (UINT64_C(1) << 61)

static inline uint64_t pager_spare_bytes(const struct pager *pager) {
  return gauge_read(&pager->pages->frames.spare_bytes[PLACE_CARD]);
}

/* Of the card's frames that are free, or will be with no further page sent off. */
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

/* pager.c. These take their own locks; pool/paging.h describes those of like names. */

void pager_init(struct pager *pager, struct pages *pages);
void pager_destroy(struct pager *pager);
/* With the arena's lock. False if the host has no memory. The caller then adds the arena's blocks.
 */
bool pager_start(struct pager *pager);
/* Can wait: a block that it cannot follow makes it keep all pages mapped. */
void pager_add_block(struct pager *pager, enum region_kind kind, struct span span, void *context);
/* Around the free of the block that starts there. In between, no search reads a fixed one. */
struct ending pager_begin_free(struct pager *pager, enum region_kind kind, uint64_t address);
void pager_end_free(struct pager *pager, struct ending ending, bool is_freed);
int pager_keep_mapped(struct pager *pager);
void pager_close_context(struct pager *pager, const void *context);
void pager_tick(struct pager *pager);
/* Gives back the frames on the card that have had no page for `age` ms, and returns their bytes. */
uint64_t pager_release_frames(struct pager *pager, uint32_t age);
/* Gives back the host memory that holds no page's only copy, and is `age` ms old. */
void pager_release_host(struct pager *pager, uint32_t age);
/* With both of the pages' locks: the same for the chunks of buffers alone. */
void pager_release_buffers(struct pager *pager, uint32_t age);

/* movable.c */

extern const struct page_watcher pager_watcher;

void movable_set_state(struct pager *pager, struct movable *page, enum page_state state);
/* Puts it in the heap and the sums that its state calls for. */
void movable_refile(struct pager *pager, struct movable *page);
/* A call reaches it, or its last region has ended. */
void movable_fill(struct pager *pager, struct movable *page);
void movable_note_vacancy(struct pager *pager, struct movable *page);
/* Has a page leave once its uses have retired. False if it is in use or cannot. */
bool movable_send(struct pager *pager, struct movable *page);
/* Whether it can be unmapped while the device runs, as far as is known. */
bool movable_may_go_away(const struct pager *pager, const struct movable *page);
void movable_want(struct pager *pager, struct hold *hold, bool is_wanted);
void movable_drop_buffer(struct pager *pager, struct movable *page);
void pager_note_shortage(struct pager *pager);

/* reach.c. The first two take the lock themselves. */

int pager_begin_work(struct pager *pager, const struct work *work, struct reach *reach);
void pager_end_work(struct pager *pager, struct reach *reach);
/* False if the host has no memory. */
bool reach_add_page(struct pager *pager, struct reach *reach, struct movable *page);
void reach_begin(struct pager *pager, struct reach *reach, enum work_kind kind);
/* No page of the span, which is an operand's, counts more than these passes. */
void reach_limit_passes(const struct pager *pager, struct reach *reach, struct span span,
                        uint32_t passes);
/* Lets go of the pages. */
void reach_end(struct pager *pager, struct reach *reach);

/* Null if the page has ended. */
static inline struct movable *hold_page(const struct hold *hold) {
  return hold->page->serial == hold->serial ? hold->page : NULL;
}

/* room.c. The first two can wait, and drop the lock for it. */

/* Holds each page of the reach, once it is mapped. After an error, `failed` says what failed. */
int pager_obtain(struct pager *pager, struct reach *reach, const char **failed);
bool pager_evict(struct pager *pager, uint64_t room);
/* The request that the room was made for is over. It takes the lock itself. */
void pager_end_eviction(struct pager *pager);
/* If the data grows faster than the plan expects, sends more pages off ahead of the peak. */
void pager_anticipate(struct pager *pager);
/* What the card and the limit leave for new frames, by the last sample; negative if room is owed.
 */
int64_t pager_room(const struct pager *pager);
/* What the pages that can move may have of the card. */
uint64_t pager_capacity(const struct pager *pager, uint64_t *total);

/* relocate.c: moves between the card and in place. All can wait, and drop the lock for it. */

/* Brings the pages that the reach has paid for to the card. */
void pager_lift(struct pager *pager, struct reach *reach);
/* Puts pages in place that cannot go away, until there is this much more room. */
void pager_lower(struct pager *pager, uint64_t bytes);
/* Holds the pages of the reach, on the card where it can. STATUS_FULL if they cannot all be there,
 * and STATUS_BUSY if another attempt may bring them. */
int pager_fetch(struct pager *pager, struct reach *reach);

/* plan.c */

/* Chooses the gaps in which pages leave, if it is time to. */
void pager_plan(struct pager *pager);
/* The room that pages on their way need. */
uint64_t pager_least_slack(const struct pager *pager);
/* Whether a page is likely to need a copy when it next leaves. */
bool pager_expects_change(const struct pager *pager, const struct movable *page);

/* mover.c. The first three need no lock. */

uint64_t pager_move(struct pager *pager);
void pager_rest(struct pager *pager, uint64_t ns);
void pager_call_mover(struct pager *pager);
void pager_tell_waiters(struct pager *pager);
/* With `map_lock` alone: ends what the mover has under way, for one page or with null for all. */
void pager_quiesce(struct pager *pager, const struct movable *page);
/* departures.c: the page has been hashed, or with null it could not be. */
void mover_compare(struct pager *pager, struct movable *page, const struct digest *digest);

/* channels.c */

int pager_open_channel(struct pager *pager, enum channel channel);
/* With `map_lock` alone: gives the seqno behind the channel's work. */
int pager_seal_channel(struct pager *pager, enum channel channel, uint64_t *seqno);
/* STATUS_BUSY until that seqno has retired. */
int pager_poll_channel(struct pager *pager, enum channel channel, uint64_t seqno);
int pager_await_channel(struct pager *pager, enum channel channel);
