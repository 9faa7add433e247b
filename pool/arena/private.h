/* What the arena's files share. Every function but events_destroy is called with the arena's
 * lock. */
#pragma once

#include "pool/arena/arena.h"

/* The free memory that a request may use. Each supply includes idle memory on the card. */
enum supply {
  SUPPLY_OWN,    /* and ranges pending on a fence that the request's stream is ordered behind */
  SUPPLY_HOST,   /* as SUPPLY_OWN, and such ranges on the host too */
  SUPPLY_DONORS, /* as SUPPLY_OWN, and other lanes' ranges up to their `offers_until` */
};

/* lanes.c */

/* Whether the lane's stream is known to be ordered behind this fence. */
bool lane_follows(const struct lane *lane, const struct backlog *backlog, uint64_t seqno);
/* Moves a lane to `unused_lanes` if it is closed and has nothing pending. */
void lane_retire_if_done(struct arena *arena, struct lane *lane);
/* Closes the lanes of a destroyed context, and retires all of their fences. */
void lanes_close_context(struct arena *arena, const void *context);

/* events.c: a *donor* is a lane whose pending ranges another lane may take. events_offer adds to
 * `donors` each lane that the program's events have ordered `lane` behind, and sets its
 * `offers_until`. */
void events_offer(struct arena *arena, struct lane *lane, struct link *donors);
void events_forget_retired(struct arena *arena);
void events_forget_lane(struct arena *arena, struct lane *lane);
void events_destroy(struct arena *arena);

/* arena.c */

/* Reserves records for `count` splits of a range and for one new block in the page table. It also
 * keeps enough to split at every seam between the card and the host, since a free must not fail.
 * False if the host has no memory. */
bool arena_reserve(struct arena *arena, size_t count);
/* Lists a taken range as idle or, if it has a fence that has not retired, as pending. */
void arena_put(struct arena *arena, struct range *range);
/* Turns a freed block into a free range. Its `key` must be cleared, and its `backlog` and `seqno`
 * set. */
void arena_take_back(struct arena *arena, struct range *range);
/* The block that starts last at or before a mapped address, live or not; or null. */
struct range *arena_block_before(const struct arena *arena, uint64_t address);

/* quick_list.c */

/* As quick_list_add, but evicts older blocks if need be. False while the list is switched off
 * because the lane's sizes do not recur. */
bool quick_list_insert(struct lane *lane, struct range *range);
void quick_list_flush(struct lane *lane);
void quick_lists_flush(struct arena *arena);
/* The lane's thread had to wait for the arena's lock. */
void quick_list_note_contention(struct lane *lane);

/* accounts.c: adds a new block to its account's `used`, and raises the high-water marks. */
void account_add(const struct request *request);

/* runs.c: a run is a stretch of free ranges, side by side, that a request may use. */

struct free_run {
  struct range *from; /* a range of the run that starts at or before `address` */
  uint64_t address, bytes;
};

struct range_search {
  struct arena *arena;
  struct lane *lane; /* or null */
  enum supply supply;
  unsigned zones;     /* a bit for each zone that may be searched */
  struct link donors; /* for SUPPLY_DONORS */
  uint64_t steps;     /* how many more ranges the search may look at */
};

/* Whether a range is part of this supply for the lane. False for a null `range`. */
bool range_is_within(const struct range *range, const struct lane *lane, enum supply supply);

/* Calls `visit` once on each run that has a pending range, until `visit` returns false or the
 * search has no steps left. `with_idle` adds idle ranges of 2 MiB or more. The time depends on the
 * number of free ranges, and not on that of blocks. */
void runs_visit(struct range_search *search, bool with_idle, bool (*visit)(struct free_run, void *),
                void *argument);
/* The range at which to cut `bytes` from the shortest run found that is long enough and has a
 * pending range; or null. */
struct range *runs_fit(struct range_search *search, uint64_t bytes);

/* place.c and advance.c. All but zone_for cut a range of `bytes` for the request, and return it as
 * taken in `*range`. STATUS_FULL if they find none. They may drop the arena's lock on the way. */

int zone_for(uint64_t bytes);
int place(struct arena *arena, const struct request *request, uint64_t bytes, struct range **range);
int place_spilled(struct arena *arena, const struct request *request, uint64_t bytes,
                  struct range **range);
/* Takes from a run in these zones that the stream is already ordered behind, also by the program's
 * own events. */
int reuse_run(struct arena *arena, const struct request *request, unsigned zones, uint64_t bytes,
              struct range **range);
/* Stitches the scattered pages of such runs together, to save new pages. Only for long blocks, and
 * at a limited rate. */
int stitch_to_save(struct arena *arena, const struct request *request, uint64_t bytes,
                   struct range **range);
int take_advance(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **range);

/* growth.c. On success, `*first` is the first range of a free run that can hold `bytes`. */

/* Sets `*start` to the address in `*first` at which the block is to start. */
int grow_on_card(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **first, uint64_t *start);
int grow_onto_host(struct arena *arena, const struct lane *lane, uint64_t bytes,
                   struct range **first);
/* Maps pages for the GUARD_BYTES past a new block, if they have none and the card has room. */
void grow_guard(struct arena *arena, const struct range *block);
/* Ends the mapping of pages from the start of the unmapped range `hole` up to `end`. If `status` is
 * STATUS_OK it grants access. If not, or if that fails, it unmaps them and returns the error. Needs
 * one reserved record. */
int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status);

/* release.c */

/* Both poll fences and make idle what has retired, but seal nothing. collect_lanes takes the lanes
 * round robin, and stops after `most` of them. Closed lanes that turn out to be done do not count,
 * since stopping among those would leave scattered idle ranges for the next blocks. */
void collect_lane(struct arena *arena, struct lane *lane);
void collect_lanes(struct arena *arena, size_t most);
/* As arena_release, for one `kind`, which is a zone or ON_HOST, and with no cap on `bytes`. */
uint64_t release_idle(struct arena *arena, int kind, uint64_t bytes, uint32_t age, bool guards_too);
/* Releases all idle pages on the host, so that no block lands there which could be on the card. */
void release_host_pages(struct arena *arena);
/* Unmaps a taken range of whole pages. If the driver refuses, the range becomes an alias, to be
 * tried again. Returns the bytes that the card got back. */
uint64_t unmap_range(struct arena *arena, struct range *range);
