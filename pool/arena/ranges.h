/* The arena's addresses, cut into ranges that are listed in address order within each zone.
 *
 * A range is *filed* while it is in the bins, queues and sums of its state. Splitting, filing and
 * joining take constant time. Used under the arena's lock. */
#pragma once

#include "pool/arena/account.h"
#include "pool/base/bins.h"
#include "pool/base/slab.h"
#include "pool/fences.h"

/* Blocks of like size share a zone, so that small survivors pin few pages. */
enum { ZONE_TINY, ZONE_SMALL, ZONE_MEDIUM, ZONE_LARGE, ZONE_HUGE, ZONE_SPILL, ZONES };

enum range_state {
  RANGE_VOID, /* nothing is mapped; starts and ends on a slot */
  RANGE_IDLE,
  RANGE_PENDING,
  RANGE_GHOST, /* whole pages that nobody may get here, to be unmapped once the fence retires */
  RANGE_TAKEN, /* a live block, or one on a shelf; never filed */
};

/* The pending ranges and ghosts of one stream. */
struct backlog {
  struct fences fences;
  struct link queue; /* by ticket */
  uint64_t bytes;    /* pending ones only */
  struct bins bins[ZONES];
};

/* Two cache lines, which no other record shares. */
struct range {
  struct range *before, *after;
  uint64_t address;
  /* The address while the block is live, or else 0. Whoever clears it has freed the block, which
   * takes no lock and is safe even through a stale pointer. */
  _Atomic uint64_t key;
  /* The fence of a pending range or a ghost. In a block, the fence that its first user is ordered
   * behind. Null for none. */
  struct backlog *backlog;
  uint64_t ticket;
  uint8_t state, zone;
  /* These two and `serial` may be looked at while a lane takes the block back or hands it out. */
  _Atomic uint8_t tag;
  _Atomic bool marked;
  struct bin_entry entry; /* its length */
  struct link order;      /* in the backlog's queue, or among the ghosts */
  uint64_t requested;
  gauge serial;
  struct tenant *tenant;
  uint64_t padding;
};

struct zone {
  struct range *first;
  struct bins idle, voids;
  uint64_t idle_bytes;
  uint64_t gave_at; /* ns: when its idle pages were last moved to another zone, or 0 */
};

struct ranges {
  uint64_t base;
  struct zone zones[ZONES];
  struct range **starters; /* for each slot, one of the ranges that start in it, or null */
  struct link ghosts;      /* that wait for no fence */
  struct stock records;
  gauge pending, idle; /* bytes outside the spill zone */
  gauge spill_free;    /* pending and idle bytes in it */
};

static inline uint64_t range_bytes(const struct range *range) { return range->entry.bytes; }
static inline uint64_t range_end(const struct range *range) {
  return range->address + range->entry.bytes;
}
static inline struct range *range_of(struct bin_entry *entry) {
  return entry ? OWNER(entry, struct range, entry) : NULL;
}

/* Forgets what was noted about the block that was here before. Call before the key is set. */
static inline void range_renew(struct range *range, uint8_t tag) {
  gauge_set(&range->serial, 0);
  atomic_store_explicit(&range->marked, false, memory_order_relaxed);
  atomic_store_explicit(&range->tag, tag, memory_order_relaxed);
}

void ranges_init(struct ranges *ranges);
/* Lays the zones end to end, all void. False if the host has no memory. */
bool ranges_cover(struct ranges *ranges, uint64_t base, const uint64_t lengths[ZONES]);
void ranges_destroy(struct ranges *ranges);

/* Each split needs one record, and each cut two. Nothing else needs any. */
static inline bool ranges_reserve(struct ranges *ranges, size_t records) {
  return stock_reserve(&ranges->records, records);
}

/* Cuts [address, address + bytes) out of a run of filed ranges, and returns it as one taken range.
 * `from` is in that run, at or before `address`. The result keeps the latest ticket that any part
 * had in the backlog `heir`, if not null. */
struct range *ranges_cut(struct ranges *ranges, struct range *from, uint64_t address,
                         uint64_t bytes, struct backlog *heir);

/* Files a taken range, and joins it with like neighbours. A pending range or a ghost must have its
 * backlog and ticket set. Returns the joined range. */
struct range *ranges_put(struct ranges *ranges, struct range *range, enum range_state state);

/* Makes a filed range a taken one. */
void ranges_unfile(struct ranges *ranges, struct range *range);

/* The range around an address of the arena. Its cost grows with the range's length in slots and
 * with the number of ranges in one slot. */
struct range *ranges_find(const struct ranges *ranges, uint64_t address);
