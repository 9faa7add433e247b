/* What the arena's files share. Every function here is called with the arena's lock. */
#pragma once

#include "pool/arena/arena.h"

/* The free memory that a request may use. Each supply includes idle memory on the card. */
enum supply {
  SUPPLY_OWN,    /* what is pending behind a fence that its stream is ordered behind */
  SUPPLY_HOST,   /* the same, on the host too */
  SUPPLY_DONORS, /* the same as the first, and what other lanes offer: see `offers_until` */
};

/* lanes.c */

/* Whether the lane's stream is known to be ordered behind this fence. */
bool lane_follows(const struct lane *lane, const struct backlog *backlog, uint64_t seqno);
/* A closed lane with nothing pending is put aside for another stream. */
void lane_retire_if_done(struct arena *arena, struct lane *lane);
/* The work of all its lanes is done. */
void lanes_close_context(struct arena *arena, const void *context);

/* events.c: sets `offers_until` for each lane that events have ordered this one behind, and adds
 * them to `donors`. */
void events_offer(struct arena *arena, struct lane *lane, struct link *donors);
void events_forget_retired(struct arena *arena);
void events_forget_lane(struct arena *arena, struct lane *lane);
void events_destroy(struct arena *arena);

/* arena.c */

/* Makes the next `count` splits of a range succeed, and those at every seam between the card and
 * the host, which a free cannot do without. False if the host has no memory. */
bool arena_reserve(struct arena *arena, size_t count);
/* Lists a taken range as idle or, if it has a fence that has not retired, as pending. */
void arena_put(struct arena *arena, struct range *range);
/* Takes back a block whose key was cleared and whose fence is set. */
void arena_take_back(struct arena *arena, struct range *range);
/* The block that starts last at or before a mapped address, live or not; or null. */
struct range *arena_block_before(const struct arena *arena, uint64_t address);

/* quick_list.c */

/* Adds a block whose key was cleared, in the place of older ones if need be; or declines. */
bool quick_list_insert(struct lane *lane, struct range *range);
void quick_list_flush(struct lane *lane);
void quick_lists_flush(struct arena *arena);
/* The lane's thread had to wait for the arena's lock. */
void quick_list_note_contention(struct lane *lane);

/* accounts.c: counts a new block. */
void account_add(const struct request *request);

/* runs.c: a run is a stretch of free ranges, side by side, that a request may use. */

struct free_run {
  struct range *from; /* at or before the address */
  uint64_t address, bytes;
};

struct range_search {
  struct arena *arena;
  struct lane *lane; /* or null */
  enum supply supply;
  unsigned zones;     /* a bit for each that will do */
  struct link donors; /* for SUPPLY_DONORS */
  uint64_t steps;     /* how many ranges it may look at */
};

/* `range` may be null. */
bool range_is_within(const struct range *range, const struct lane *lane, enum supply supply);

/* Calls `visit` once on each run with a pending range and, `with_idle`, on each other one of a slot
 * or more, until it returns false. The time goes by the free ranges, and not by the blocks. */
void runs_visit(struct range_search *search, bool with_idle, bool (*visit)(struct free_run, void *),
                void *argument);
/* The start of a short run that is long enough and has a pending range; or null. */
struct range *runs_fit(struct range_search *search, uint64_t bytes);

/* place.c and advance.c: each finds a taken range of `bytes` for the request, and may drop the lock
 * on the way. */

int zone_for(uint64_t bytes);
int place(struct arena *arena, const struct request *request, uint64_t bytes, struct range **range);
int place_spilled(struct arena *arena, const struct request *request, uint64_t bytes,
                  struct range **range);
/* From a run in these zones that the stream is ordered behind already, also by the program's own
 * events. */
int reuse_run(struct arena *arena, const struct request *request, unsigned zones, uint64_t bytes,
              struct range **range);
/* Uses the scattered pages of such runs instead of new ones, now and then. */
int stitch_to_save(struct arena *arena, const struct request *request, uint64_t bytes,
                   struct range **range);
int take_advance(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **range);

/* growth.c. On success `*first` is the free range at which a block of `bytes` can start. */

/* The block is to start at `*start`, in `*first`. */
int grow_on_card(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **first, uint64_t *start);
int grow_onto_host(struct arena *arena, const struct lane *lane, uint64_t bytes,
                   struct range **first);
/* Maps more pages behind a new block if its guard needs them, and the card has room. */
void grow_guard(struct arena *arena, const struct range *block);
/* Grants the pages that were just mapped from the start of an unmapped range up to `end`, if
 * `status` says that all went well, and otherwise takes them away again. Needs one record. */
int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status);

/* release.c */

/* These two seal nothing. The second takes the lanes in turn, until `most` of them were not done.
 * Stopping among those that are would leave scattered idle ranges for the next blocks. */
void collect_lane(struct arena *arena, struct lane *lane);
void collect_lanes(struct arena *arena, size_t most);
/* `kind` is a zone, or ON_HOST. */
uint64_t release_idle(struct arena *arena, int kind, uint64_t bytes, uint32_t age, bool guards_too);
/* No block is to get host memory that it does not need, so idle host pages go at once. */
void release_host_pages(struct arena *arena);
/* Unmaps a taken range of whole pages, or else leaves it as an alias. Returns what the card got. */
uint64_t unmap_range(struct arena *arena, struct range *range);
