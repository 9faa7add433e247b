/* A block out of pending memory, when the card has no room for new pages. The host does not wait:
 * the block's stream is ordered behind the fences of what it takes.
 *
 * A run of free ranges that is long enough is taken where it lies, in any zone. Otherwise whole
 * pages are stitched together: mapped side by side at a fresh address, while their old addresses
 * stay mapped as aliases for the work that is still queued. Stitching also serves, now and then, to
 * keep the arena from growing on a card that has room. */
#include "pool/arena/private.h"

/* The card's figure for its free bytes is a little more than what it will give. */
#define ROOM_MARGIN (16 * MIB)

/* Other threads may take the memory while the lock is dropped. */
enum { PLANS_MAX = 4 };

struct span {
  struct range *from; /* of the same run, at or before the address */
  uint64_t address, bytes;
};

/* Where a block's memory is to come from. */
struct plan {
  struct arena *arena;
  const struct request *request;
  enum reach reach;
  int top_zone; /* no pages come from the zones above it */
  struct span *spans;
  size_t count, capacity;
  uint64_t bytes; /* in all spans */
};

/* The next run of usable ranges in a zone, from `*cursor` on. */
static bool next_run(const struct plan *plan, struct range **cursor, struct span *run) {
  const struct lane *lane = plan->request->lane;
  struct range *range = *cursor;
  while (range && !range_is_within(range, lane, plan->reach)) range = range->after;
  if (!range) return false;
  *run = (struct span){range, range->address, 0};
  for (; range_is_within(range, lane, plan->reach); range = range->after)
    run->bytes += range_bytes(range);
  *cursor = range;
  return true;
}

static bool add_span(struct plan *plan, struct span span) {
  if (!array_reserve(&plan->spans, plan->count, &plan->capacity, sizeof span)) return false;
  plan->spans[plan->count++] = span;
  plan->bytes += span.bytes;
  return true;
}

/* Lists the last fence of each lane on the spans that the stream is not yet ordered behind. */
static bool list_waits(const struct plan *plan, struct points *waits) {
  for (const struct span *span = plan->spans; span < plan->spans + plan->count; span++)
    for (const struct range *range = span->from;
         range && range->address < span->address + span->bytes; range = range->after)
      if (range->state == RANGE_PENDING && range_end(range) > span->address &&
          !lane_follows(plan->request->lane, range->backlog, range->seqno) &&
          !points_add(waits, (struct point){range->backlog, range->seqno}))
        return false;
  return true;
}

/* STATUS_OK if the stream is ordered behind every fence on the spans. Otherwise it drops the lock
 * to make it so, and STATUS_BUSY asks for a new plan. If that fails, as when the lender's context
 * is just ending, the error is not the borrower's: there is only nothing to lend. */
static int await_spans(const struct plan *plan) {
  struct lane *lane = plan->request->lane;
  struct points waits = {0};
  bool ordered = list_waits(plan, &waits);
  if (ordered && waits.count) {
    unlock(&plan->arena->lock);
    ordered = lane_seal(lane) == STATUS_OK; /* its earlier frees must not fall behind the lender */
    for (const struct point *wait = waits.list; ordered && wait < waits.list + waits.count; wait++)
      ordered = fences_await(&wait->backlog->fences, wait->seqno, lane->backlog.fences.queue) ==
                STATUS_OK;
    lock(&plan->arena->lock);
    for (size_t i = 0; ordered && i < waits.count; i++)
      ordered = points_add(&lane->follows, waits.list[i]);
  }
  free(waits.list);
  return !ordered ? STATUS_FULL : waits.count ? STATUS_BUSY : STATUS_OK;
}

static struct range *cut(const struct plan *plan, struct span span) {
  return ranges_cut(&plan->arena->ranges, span.from, span.address, span.bytes,
                    &plan->request->lane->backlog);
}

static int take_run(struct plan *plan, uint64_t bytes, struct range **range) {
  struct span run;
  plan->bytes = plan->count = 0;
  for (int zone = 0; !plan->count && zone < ZONES; zone++)
    for (struct range *cursor = plan->arena->ranges.zones[zone].first;
         !plan->count && next_run(plan, &cursor, &run);)
      if (run.bytes >= bytes && !add_span(plan, (struct span){run.from, run.address, bytes})) break;
  int status = plan->count && arena_reserve(plan->arena, 1) ? await_spans(plan) : STATUS_FULL;
  if (status == STATUS_OK) *range = cut(plan, plan->spans[0]);
  return status;
}

/* The longest pages come first, because the time goes by their number. */
static void find_pages(struct plan *plan, uint64_t bytes) {
  const struct pages *pages = &plan->arena->pages;
  struct span run;
  plan->bytes = plan->count = 0;
  for (int zone = plan->top_zone; zone >= 0; zone--)
    for (struct range *cursor = plan->arena->ranges.zones[zone].first;
         plan->bytes < bytes && next_run(plan, &cursor, &run);) {
      uint64_t start = pages_ceiling(pages, run.address);
      uint64_t end = pages_floor(pages, run.address + run.bytes);
      if (start >= end) continue;
      if (end - start > bytes - plan->bytes)
        end = pages_ceiling(pages, start + bytes - plan->bytes);
      if (!add_span(plan, (struct span){run.from, start, end - start})) return;
    }
}

static int map_stitched(const struct plan *plan, struct range *hole, uint64_t fresh) {
  struct pages *pages = &plan->arena->pages;
  uint64_t end = hole->address;
  int status = pages_add(pages, &end, fresh, zone_page_bytes(hole->zone), PLACE_CARD);
  for (size_t i = 0; status == STATUS_OK && i < plan->count; i++)
    status = pages_alias(pages, &end, plan->spans[i].address, plan->spans[i].bytes);
  return finish_mapping(plan->arena, hole, end, status);
}

static int stitch(struct plan *plan, uint64_t bytes, struct range **range) {
  struct arena *arena = plan->arena;
  struct ranges *ranges = &arena->ranges;
  uint64_t whole = round_up(bytes, SLOT_BYTES);
  uint64_t headroom = budget_headroom(arena->budget, plan->request->effort);
  uint64_t room = budget_room(arena->budget, headroom + ROOM_MARGIN);
  if (gauge_read(&arena->pages.spare[PLACE_CARD]) + room < whole) return STATUS_FULL;
  find_pages(plan, whole);
  uint64_t fresh = minus(whole, plan->bytes);
  uint64_t length = fresh + plan->bytes;
  struct range *hole = range_of(bins_fit(&ranges->zones[zone_for(bytes)].unmapped, length));
  if (!plan->count || fresh > room || !hole || !arena_reserve(arena, 2 * plan->count + 2))
    return STATUS_FULL;
  int status = await_spans(plan);
  if (status == STATUS_OK) status = map_stitched(plan, hole, fresh);
  if (status != STATUS_OK) return status;

  budget_confirm(arena->budget, fresh);
  struct range *block = *range = cut(plan, (struct span){hole, hole->address, length});
  for (size_t i = 0; i < plan->count; i++) {
    const struct range *alias = ranges_put(ranges, cut(plan, plan->spans[i]), RANGE_ALIAS);
    if (alias->backlog) block->backlog = alias->backlog;
    block->seqno = greater(block->seqno, alias->seqno);
  }
  if (length > bytes) arena_put(arena, ranges_split(ranges, block, block->address + bytes));
  return STATUS_OK;
}

/* Moving a page takes about 25 us. So stitching to save memory may take 25 ms at once, and a
 * quarter of a percent of the time after that. */
#define SAVING_BURST (1024 * SAVING_PAGE_COST)
#define SAVING_PAGE_COST (10 * MILLISECOND)
/* A stitched block has no neighbour to share its last page with, which shorter ones would feel. */
#define SAVING_BLOCK_MIN (32 * MIB)
enum {
  SAVING_SHARE = 24, /* growing by less than this part of the live bytes is not worth avoiding */
  RANGES_PER_PAGE_COST = 512, /* the search passes them all */
};

int stitch_to_save(struct arena *arena, const struct request *request, uint64_t bytes,
                   struct range **range) {
  int zone = zone_for(bytes);
  if (bytes < greater(SAVING_BLOCK_MIN, arena->live / SAVING_SHARE) ||
      gauge_read(&arena->pages.spare[PLACE_CARD]) < bytes)
    return STATUS_FULL;
  uint64_t now = budget_now(arena->budget);
  uint64_t pages = bytes / zone_page_bytes(zone) + arena->blocks / RANGES_PER_PAGE_COST;
  uint64_t paid_at = greater(arena->stitching_paid_at, now) + pages * SAVING_PAGE_COST;
  if (paid_at > now + SAVING_BURST) return STATUS_FULL;
  arena->stitching_paid_at = paid_at;
  struct plan plan = {.arena = arena, .request = request, .reach = REACH_OWN, .top_zone = zone};
  int status = stitch(&plan, bytes, range);
  free(plan.spans);
  return status;
}

int borrow(struct arena *arena, const struct request *request, uint64_t bytes,
           struct range **range) {
  static const enum reach reaches[] = {REACH_OWN, REACH_RUNNING, REACH_ALL};
  struct plan plan = {.arena = arena, .request = request, .top_zone = ZONE_HUGE};
  const gauge *pending = arena->ranges.pending;
  bool others = request->account->may_wait &&
                pending[PLACE_CARD] + pending[PLACE_HOST] > request->lane->backlog.bytes;
  int status = STATUS_BUSY;
  for (int plans = 0; status == STATUS_BUSY && plans < PLANS_MAX; plans++) {
    status = STATUS_FULL;
    for (size_t i = 0; status == STATUS_FULL && i < (others ? 3 : 1); i++) {
      plan.reach = reaches[i];
      status = take_run(&plan, bytes, range);
      if (status == STATUS_FULL) status = stitch(&plan, bytes, range);
    }
  }
  free(plan.spans);
  return status == STATUS_BUSY ? STATUS_FULL : status;
}
