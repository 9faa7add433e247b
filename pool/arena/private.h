/* What the arena's files share. Every function here is called with the arena's lock. */
#pragma once

#include "pool/arena/arena.h"

/* The free memory that a request may use. Each reach includes idle memory on the card. */
enum reach {
  REACH_OWN,     /* what is pending behind a fence that its stream is ordered behind */
  REACH_HOST,    /* the same, on the host too */
  REACH_RUNNING, /* what is pending on any stream that is not known to wait for the host */
  REACH_ALL,
};

/* `range` and `lane` may be null. */
bool range_is_within(const struct range *range, const struct lane *lane, enum reach reach);

/* Whether the lane's stream is known to be ordered behind this fence. */
bool lane_follows(const struct lane *lane, const struct backlog *backlog, uint64_t seqno);
/* The work of all its lanes is done. */
void lanes_close_context(struct arena *arena, const void *context);

/* The zone for a rounded size, and the length of a zone's new pages. */
int zone_for(uint64_t bytes);
uint64_t zone_page_bytes(int zone);

/* arena.c: makes the next `count` splits of a range succeed, and those at every seam between the
 * card and the host, which a free cannot do without. False if the host has no memory. */
bool arena_reserve(struct arena *arena, size_t count);
/* Lists a taken range as idle or, if it has a fence that has not retired, as pending. */
void arena_put(struct arena *arena, struct range *range);
void arena_flush_quick_list(struct arena *arena, struct lane *lane);
void arena_flush_quick_lists(struct arena *arena);

/* accounts.c: counts a new block. */
void account_add(const struct request *request);

/* place.c and borrow.c: each finds a taken range of `bytes` for the request, and may drop the lock
 * on the way. */
int place(struct arena *arena, const struct request *request, uint64_t bytes, struct range **range);
int place_spilled(struct arena *arena, const struct request *request, uint64_t bytes,
                  struct range **range);
int borrow(struct arena *arena, const struct request *request, uint64_t bytes,
           struct range **range);
/* Uses the scattered pages of the stream's own free ranges instead of new ones, now and then. */
int stitch_to_save(struct arena *arena, const struct request *request, uint64_t bytes,
                   struct range **range);

/* place.c: grants the pages that were just mapped from the start of an unmapped range up to `end`,
 * if `status` says that all went well, and otherwise takes them away again. Needs one record. */
int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status);

/* release.c: these two seal nothing. */
void collect_lane(struct arena *arena, struct lane *lane);
void collect_all(struct arena *arena);
/* `kind` is a zone, or ON_HOST. */
uint64_t release_idle(struct arena *arena, int kind, uint64_t bytes, uint32_t age);
/* No block is to get host memory that it does not need, so idle host pages go at once. */
void release_host_pages(struct arena *arena);
/* Unmaps a taken range of whole pages, or else leaves it as an alias. Returns what the card got. */
uint64_t unmap_range(struct arena *arena, struct range *range);
