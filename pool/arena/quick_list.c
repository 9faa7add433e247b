/* A lane's shelf: the fast path of the arena, which needs only the lane's lock. */
#include "pool/arena/lane.h"

static struct range *take(struct lane *lane, unsigned place) {
  struct range *range = lane->shelf[place];
  gauge_sub(&lane->shelf_bytes, lane->sizes[place]);
  for (lane->shelved--; place < lane->shelved; place++) {
    lane->sizes[place] = lane->sizes[place + 1];
    lane->shelf[place] = lane->shelf[place + 1];
  }
  return range;
}

uint64_t lane_reissue(struct lane *lane, const struct tenant *tenant, uint64_t bytes, uint8_t tag) {
  if (gauge_read(&lane->shelf_bytes) < bytes) return 0;
  struct range *range = NULL;
  lock(&lane->lock);
  for (unsigned place = lane->shelved; !range && place-- > 0;)
    if (lane->sizes[place] == bytes && lane->shelf[place]->tenant == tenant)
      range = take(lane, place);
  gauge_add(&lane->allocations, range != NULL);
  unlock(&lane->lock);
  if (!range) return 0;

  uint64_t address = range->address;
  range_renew(range, tag);
  atomic_store_explicit(lane_issued(lane, address), range, memory_order_release);
  atomic_store_explicit(&range->key, address, memory_order_release);
  return address;
}

static bool has_place(const struct lane *lane, uint64_t bytes) {
  return lane->shelved < SHELF_PLACES && gauge_read(&lane->shelf_bytes) + bytes <= SHELF_BYTES_MAX;
}

bool lane_shelve(struct lane *lane, struct range *range, struct range *evicted[SHELF_PLACES + 1]) {
  lock(&lane->lock);
  while (evicted && !has_place(lane, range->requested)) *evicted++ = take(lane, 0);
  if (evicted) *evicted = NULL;
  bool fits = has_place(lane, range->requested);
  if (fits) {
    lane->sizes[lane->shelved] = range->requested;
    lane->shelf[lane->shelved++] = range;
    gauge_add(&lane->shelf_bytes, range->requested);
    gauge_add(&lane->frees, 1);
  }
  unlock(&lane->lock);
  return fits;
}

void lane_unshelve(struct lane *lane, struct range *evicted[SHELF_PLACES + 1]) {
  lock(&lane->lock);
  while (lane->shelved) *evicted++ = take(lane, 0);
  *evicted = NULL;
  unlock(&lane->lock);
}
