/* A lane's quick list: the fast path of the arena, which needs only the lane's lock. */
#include "pool/arena/lane.h"

static struct range *take(struct lane *lane, unsigned place) {
  struct range *range = lane->quick[place];
  gauge_sub(&lane->quick_bytes, lane->sizes[place]);
  for (lane->quick_count--; place < lane->quick_count; place++) {
    lane->sizes[place] = lane->sizes[place + 1];
    lane->quick[place] = lane->quick[place + 1];
  }
  return range;
}

uint64_t quick_list_take(const struct request *request) {
  struct lane *lane = request->lane;
  uint64_t bytes = request->bytes;
  if (gauge_read(&lane->quick_bytes) < bytes) return 0;
  struct range *range = NULL;
  spin_lock(&lane->lock);
  for (unsigned place = lane->quick_count; !range && place-- > 0;)
    if (lane->sizes[place] == bytes && lane->quick[place]->account == request->account)
      range = take(lane, place);
  gauge_add(&lane->allocations, range != NULL);
  spin_unlock(&lane->lock);
  if (!range) return 0;

  uint64_t address = range->address;
  range_renew(range, request->tag);
  atomic_store_explicit(&range->key, address, memory_order_release);
  return address;
}

static bool has_place(const struct lane *lane, uint64_t bytes) {
  return lane->quick_count < QUICK_PLACES &&
         gauge_read(&lane->quick_bytes) + bytes <= QUICK_BYTES_MAX;
}

bool quick_list_add(struct lane *lane, struct range *range,
                    struct range *evicted[QUICK_PLACES + 1]) {
  spin_lock(&lane->lock);
  while (evicted && !has_place(lane, range->requested)) *evicted++ = take(lane, 0);
  if (evicted) *evicted = NULL;
  bool fits = has_place(lane, range->requested);
  if (fits) {
    lane->sizes[lane->quick_count] = range->requested;
    lane->quick[lane->quick_count++] = range;
    gauge_add(&lane->quick_bytes, range->requested);
    gauge_add(&lane->frees, 1);
  }
  spin_unlock(&lane->lock);
  return fits;
}

void quick_list_clear(struct lane *lane, struct range *evicted[QUICK_PLACES + 1]) {
  spin_lock(&lane->lock);
  while (lane->quick_count) *evicted++ = take(lane, 0);
  *evicted = NULL;
  spin_unlock(&lane->lock);
}
