/* A lane's quick list: the fast path of the arena, which needs only the lane's lock. */
#include "pool/arena/private.h"

#include <stdlib.h>

#define BINNED_BLOCK_MAX (4 * MIB)

/* A lane gets `quick_bins` after this many waits for the arena's lock. A few mean nothing, since
 * the tick takes that lock too. */
enum { CONTENTIONS_ENOUGH = 256 };
/* Where sizes do not recur, the list only costs time, so it is tried for just TRIAL_INSERTS frees
 * in each TRIAL_PERIOD. From CACHED_BLOCKS blocks on it stays in use: their records then miss the
 * processor's cache, and the list's delay lets a free prefetch them. */
enum { TRIAL_INSERTS = 32, TRIAL_PERIOD = 1024, CACHED_BLOCKS = 8192 };

static struct range *take_at(struct lane *lane, unsigned place) {
  struct range *range = lane->quick[place];
  gauge_sub(&lane->quick_bytes, lane->sizes[place]);
  for (lane->quick_count--; place < lane->quick_count; place++) {
    lane->sizes[place] = lane->sizes[place + 1];
    lane->quick[place] = lane->quick[place + 1];
  }
  return range;
}

static struct range *unbin(struct quick_bins *quick, struct range *range) {
  bins_remove(&quick->bins, &range->entry);
  list_remove(&range->queued);
  quick->count--;
  quick->bytes -= range_bytes(range);
  return range;
}

static struct range *take_binned(struct quick_bins *quick, const struct request *request) {
  if (request->account != quick->account || request->bytes > BINNED_BLOCK_MAX) return NULL;
  uint64_t bytes = round_up(request->bytes, BLOCK_ALIGNMENT);
  struct range *range = range_of(bins_fit(&quick->bins, bytes));
  if (!range || range_bytes(range) - bytes > (quick->may_waste ? bytes / 4 : 0)) return NULL;
  quick->resized += request->bytes - range_requested(range);
  gauge_set(&range->requested, request->bytes);
  return unbin(quick, range);
}

uint64_t quick_list_take(const struct request *request) {
  struct lane *lane = request->lane;
  if (request->bytes > QUICK_BLOCK_MAX || !lane->is_quick) return 0;
  spin_lock(&lane->lock);
  struct range *range = lane->quick_bins ? take_binned(lane->quick_bins, request) : NULL;
  for (unsigned place = lane->quick_count; !range && place-- > 0;)
    if (lane->sizes[place] == request->bytes && lane->quick[place]->account == request->account)
      range = take_at(lane, place);
  gauge_add(&lane->allocations, range != NULL);
  spin_unlock(&lane->lock);
  if (!range) return 0;

  uint64_t address = range->address;
  range_renew(range, request->tag);
  atomic_store_explicit(&range->key, address, memory_order_release);
  return address;
}

static bool goes_in_bins(const struct lane *lane, const struct range *range) {
  return lane->quick_bins && lane->quick_bins->account == range->account &&
         range_bytes(range) <= BINNED_BLOCK_MAX;
}

static bool add(struct lane *lane, struct range *range) {
  struct quick_bins *quick = lane->quick_bins;
  uint64_t bytes = range_requested(range);
  if (goes_in_bins(lane, range)) {
    if (quick->count == QUICK_BINNED_MAX || quick->bytes + bytes > QUICK_BYTES_MAX) return false;
    bins_add(&quick->bins, &range->entry, BIN_FRONT);
    list_append(&quick->ages, &range->queued);
    quick->count++;
    quick->bytes += range_bytes(range);
  } else {
    if (lane->quick_count == QUICK_PLACES ||
        gauge_read(&lane->quick_bytes) + bytes > QUICK_BYTES_MAX)
      return false;
    lane->sizes[lane->quick_count] = bytes;
    lane->quick[lane->quick_count++] = range;
    gauge_add(&lane->quick_bytes, bytes);
  }
  gauge_add(&lane->frees, 1);
  return true;
}

bool quick_list_add(struct lane *lane, struct range *range) {
  if (!lane->is_quick) return false;
  spin_lock(&lane->lock);
  bool added = lane->is_quick && add(lane, range);
  spin_unlock(&lane->lock);
  return added;
}

/* The functions below are called with the arena's lock, and take the lane's lock after it. */

static void settle_bins(struct lane *lane) {
  struct quick_bins *quick = lane->quick_bins;
  struct arena *arena = lane->arena;
  if (quick->account) quick->account->used += quick->resized;
  arena->live += quick->resized;
  quick->resized = 0;
  quick->may_waste = minus(arena->taken, arena->live) < budget_capacity(arena->budget) / 512 &&
                     !budget_is_crowded(arena->budget);
}

static void evict_binned(struct lane *lane) {
  struct quick_bins *quick = lane->quick_bins;
  arena_take_back(lane->arena, unbin(quick, OWNER(quick->ages.next, struct range, queued)));
}

static bool rests(struct lane *lane) {
  uint64_t served = gauge_read(&lane->allocations);
  lane->in_vain = served == lane->served_before ? lane->in_vain + 1 : 0;
  lane->served_before = served;
  return lane->in_vain % TRIAL_PERIOD >= TRIAL_INSERTS && !lane->quick_bins &&
         lane->arena->blocks < CACHED_BLOCKS;
}

bool quick_list_insert(struct lane *lane, struct range *range) {
  if (rests(lane)) {
    quick_list_flush(lane);
    return false;
  }
  spin_lock(&lane->lock);
  if (!lane->is_quick) list_append(&lane->arena->quick_lanes, &lane->quick_member);
  atomic_store_explicit(&lane->is_quick, true, memory_order_relaxed);
  if (lane->quick_bins) settle_bins(lane);
  if (lane->quick_bins && !lane->quick_bins->count) lane->quick_bins->account = range->account;
  while (!add(lane, range)) {
    if (goes_in_bins(lane, range))
      evict_binned(lane);
    else
      arena_take_back(lane->arena, take_at(lane, 0));
  }
  spin_unlock(&lane->lock);
  return true;
}

void quick_list_flush(struct lane *lane) {
  if (!lane->is_quick) return;
  spin_lock(&lane->lock);
  if (lane->quick_bins) settle_bins(lane);
  while (lane->quick_bins && lane->quick_bins->count) evict_binned(lane);
  while (lane->quick_count) arena_take_back(lane->arena, take_at(lane, 0));
  atomic_store_explicit(&lane->is_quick, false, memory_order_relaxed);
  list_remove(&lane->quick_member);
  spin_unlock(&lane->lock);
}

void quick_lists_flush(struct arena *arena) {
  while (!list_is_empty(&arena->quick_lanes))
    quick_list_flush(OWNER(arena->quick_lanes.next, struct lane, quick_member));
}

void quick_list_note_contention(struct lane *lane) {
  if (lane->quick_bins || ++lane->contentions < CONTENTIONS_ENOUGH) return;
  struct quick_bins *quick = calloc(1, sizeof *quick);
  if (quick) list_init(&quick->ages);
  quick_list_flush(lane);
  spin_lock(&lane->lock);
  lane->quick_bins = quick;
  spin_unlock(&lane->lock);
}
