/* What the arena's files share. Every function here is called with the arena's lock. */
#pragma once

#include "pool/arena/arena.h"

/* The pending memory that a request may use. Each reach includes those before it. */
enum reach {
  REACH_OWN,     /* its own stream's */
  REACH_RUNNING, /* that of streams which are not known to wait for the host */
  REACH_ALL,
};

bool range_is_within(const struct range *range, const struct lane *lane, enum reach reach);

/* The zone for a rounded size, and the length of a zone's new pages. */
int zone_for(uint64_t bytes);
uint64_t zone_page_bytes(int zone);

/* arena.c: takes back a block whose key was cleared and whose fence is set. */
void arena_put(struct arena *arena, struct range *range);
void arena_empty_shelf(struct arena *arena, struct lane *lane);
void arena_empty_shelves(struct arena *arena);

/* tenants.c: counts a new block. */
void tenant_count(struct arena *arena, const struct order *order);

/* place.c and borrow.c: each finds a taken range of `bytes` for the order. */
int place(struct arena *arena, const struct order *order, uint64_t bytes, struct range **range);
int place_spilled(struct arena *arena, const struct order *order, uint64_t bytes,
                  struct range **range);
int borrow(struct arena *arena, const struct order *order, uint64_t bytes, struct range **range);
/* Uses the scattered pages of the stream's own free ranges instead of new ones, now and then. */
int stitch_to_save(struct arena *arena, const struct order *order, uint64_t bytes,
                   struct range **range);

/* place.c: grants the pages that were just mapped from the start of a void range up to `end`, if
 * `status` says that all went well, and otherwise takes them away again. Needs two records. */
int finish_mapping(struct arena *arena, struct range *hole, uint64_t end, int status);

/* arena_release.c */
void collect_lane(struct arena *arena, struct lane *lane);
void collect_all(struct arena *arena);
uint64_t release_zone(struct arena *arena, int zone, uint64_t bytes, uint32_t age);
/* Unmaps a taken range of whole pages, or else leaves it as a ghost. Returns what the card got. */
uint64_t dissolve(struct arena *arena, struct range *range);
