/* The arena's addresses, cut into ranges that are linked in address order within each zone.
 *
 * A range is *listed* while it is in the bins, queues and sums of its state. Splitting, listing and
 * joining take constant time. Used under the arena's lock. */
#pragma once

#include "pool/base/bins.h"
#include "pool/core/fences.h"
#include "pool/pages/pages.h"

/* Blocks of like size share a zone, so that small survivors pin few pages. */
enum { ZONE_TINY, ZONE_SMALL, ZONE_MEDIUM, ZONE_LARGE, ZONES, ALL_ZONES = (1 << ZONES) - 1 };

/* Free ranges on the card are binned by their zone, and those on the host together. */
enum { ON_HOST = ZONES, BIN_KINDS };

enum range_state {
  RANGE_UNMAPPED, /* starts and ends on a slot */
  RANGE_IDLE,
  RANGE_PENDING,
  RANGE_ALIAS, /* old addresses of stitched pages, to be unmapped once the fence retires */
  RANGE_TAKEN, /* a live block, or one on a quick list; never listed */
};

/* The pending ranges and aliases of one stream. */
struct backlog {
  struct fences fences;
  struct link queue; /* its ranges, by rising seqno */
  uint64_t bytes;    /* of the pending ranges, without the aliases */
  struct bins *bins; /* BIN_KINDS of them for the pending ranges, or null until ranges_add_bins */
};

/* Two cache lines, which no other record shares. */
struct range {
  struct range *before, *after;
  uint64_t address;
  /* `address` while the block is live, or else 0. A free clears it by compare-and-swap, which takes
   * no lock and is safe even through a stale pointer. The thread that succeeds owns the block. */
  _Atomic uint64_t key;
  /* With `seqno`, the fence of a pending range or an alias. In a block that was cut from pending
   * memory, a fence of its own stream that covers the earlier work there. Null for none. */
  struct backlog *backlog;
  uint64_t seqno;
  uint8_t state, zone;
  bool on_host; /* the pages' `place`: true of all of a free range, or of any part of a taken one */
  /* `tag`, `marked` and `serial` are atomic because the quick list resets them without the arena's
   * lock. */
  _Atomic uint8_t tag;
  _Atomic bool marked;
  uint16_t mark;          /* the arena's `walks` when runs_visit last passed this range */
  struct bin_entry entry; /* `entry.bytes` is the range's length */
  struct link queued;     /* in a backlog's `queue`, in `aliases`, or in the quick bins' `ages` */
  gauge requested;
  gauge serial;
  struct account *account; /* of a stream-ordered block */
  void *context;           /* of a plain block */
};

struct zone {
  struct range *first;
  struct bins unmapped;
  uint64_t mapped; /* bytes */
  /* ns: when it last gave back idle pages for another zone's growth, or 0 */
  uint64_t gave_at;
};

struct ranges {
  struct zone zones[ZONES];
  struct bins idle_bins[BIN_KINDS];
  struct link aliases; /* aliases that wait for no fence, and only need to be unmapped */
  struct slab records;
  gauge pending[PLACES], idle[PLACES]; /* bytes */
};

static inline uint64_t range_bytes(const struct range *range) { return range->entry.bytes; }
static inline uint64_t range_end(const struct range *range) {
  return range->address + range->entry.bytes;
}
static inline struct range *range_of(struct bin_entry *entry) {
  return entry ? OWNER(entry, struct range, entry) : NULL;
}
static inline uint64_t range_requested(const struct range *range) {
  return gauge_read(&range->requested);
}
/* GCC reads an atomic plainly where it is a subscript. */
static inline uint8_t range_tag(const struct range *range) {
  return atomic_load_explicit(&range->tag, memory_order_relaxed);
}
static inline int range_kind(const struct range *range) {
  return range->on_host ? ON_HOST : range->zone;
}

/* Forgets what was noted about the block that was here before. Call before the key is set. */
static inline void range_renew(struct range *range, uint8_t tag) {
  gauge_set(&range->serial, 0);
  atomic_store_explicit(&range->marked, false, memory_order_relaxed);
  atomic_store_explicit(&range->tag, tag, memory_order_relaxed);
}

/* `*ranges` must be all zero beforehand. */
void ranges_init(struct ranges *ranges);
/* Lays the zones end to end, all unmapped. False if the host has no memory. */
bool ranges_cover(struct ranges *ranges, uint64_t base, const uint64_t lengths[ZONES]);

/* Keeps the backlog's pending ranges in bins from now on, if the host has memory for that. */
void ranges_add_bins(struct backlog *backlog);

/* Whether the page at the start of a free range should stay as a guard for the block before it,
 * which a kernel may read a little past. A block that is a multiple of 32 MiB may have no guard
 * bare either, so it keeps one only if the page is 2 MiB long or the zone has no more mapped
 * ranges. */
bool range_guards(const struct pages *pages, const struct range *range);

/* ranges_split needs one reserved record, and ranges_cut up to two. See arena_reserve. */

/* Splits a range that is in no bin at `address`, and returns the second part. If the range is in a
 * queue, the second part follows it there. */
struct range *ranges_split(struct ranges *ranges, struct range *range, uint64_t address);

/* Cuts [address, address + bytes) out of a run of listed ranges, and returns it as one taken range.
 * `from` is in that run, at or before `address`. If any part is pending, the stream of `heir` must
 * already be ordered behind it, and the result gets a fence of `heir` that covers all such
 * parts. */
struct range *ranges_cut(struct ranges *ranges, struct range *from, uint64_t address,
                         uint64_t bytes, struct backlog *heir);

/* Lists a taken range in this state, and joins it with neighbours of the same state, place and
 * fence. Aliases never join. A pending range or an alias must have its `backlog` and `seqno` set.
 * Returns the joined range. */
struct range *ranges_put(struct ranges *ranges, struct range *range, enum range_state state);

/* Makes a listed range a taken one. */
void ranges_unlist(struct ranges *ranges, struct range *range);
