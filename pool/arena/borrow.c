/* A block out of pending memory, when the card has no room for new pages. The host does not wait:
 * the block's stream is ordered behind the fences of what it takes.
 *
 * A run of free ranges that is long enough is taken where it lies, in any zone. Otherwise whole
 * pages are stitched together: mapped side by side at a fresh address, while their old addresses
 * stay mapped as ghosts for the work that is still queued. Stitching also serves, now and then, to
 * keep the arena from growing on a card that has room. */
#include "pool/arena/private.h"

#include <stdlib.h>

/* The card's figure for its free bytes is a little more than what it will give. */
#define ROOM_MARGIN (16 * MIB)

struct span {
  uint64_t address, bytes;
};

struct loan {
  struct arena *arena;
  struct lane *lane;
  enum reach reach;
  int top_zone; /* no pages come from the zones above it */
  struct span *spans;
  size_t count, capacity;
  uint64_t bytes; /* in all spans */
};

/* The next run of usable ranges in a zone, from `*cursor` on. */
static bool next_run(const struct loan *loan, struct range **cursor, struct span *run) {
  struct range *range = *cursor;
  while (range && !range_is_within(range, loan->lane, loan->reach)) range = range->after;
  if (!range) return false;
  *run = (struct span){range->address, 0};
  for (; range_is_within(range, loan->lane, loan->reach); range = range->after)
    run->bytes += range_bytes(range);
  *cursor = range;
  return true;
}

static bool add_span(struct loan *loan, struct span span) {
  if (loan->count == loan->capacity) {
    size_t capacity = loan->capacity ? 2 * loan->capacity : 16;
    struct span *spans = realloc(loan->spans, capacity * sizeof *spans);
    if (!spans) return false;
    loan->spans = spans;
    loan->capacity = capacity;
  }
  loan->spans[loan->count++] = span;
  loan->bytes += span.bytes;
  return true;
}

/* Orders the borrower behind every other stream's fence on the spans. If that fails, as when the
 * other's context is just ending, the error is not the borrower's: there is only nothing to lend.
 */
static int await_spans(const struct loan *loan) {
  for (const struct span *span = loan->spans; span < loan->spans + loan->count; span++) {
    const struct range *range = ranges_find(&loan->arena->ranges, span->address);
    for (; range && range->address < span->address + span->bytes; range = range->after) {
      struct lane *owner = range->state == RANGE_PENDING ? lane_of(range->backlog) : loan->lane;
      if (owner != loan->lane) owner->wanted = greater(owner->wanted, range->ticket);
    }
  }
  int status = STATUS_OK;
  for (struct lane *owner = loan->arena->lanes; owner; owner = owner->next) {
    if (owner->wanted && status == STATUS_OK)
      status =
          fences_await(&owner->backlog.fences, owner->wanted, loan->lane->backlog.fences.queue);
    owner->wanted = 0;
  }
  return status == STATUS_OK ? STATUS_OK : STATUS_FULL;
}

/* A ticket of the borrower that covers every fence on the spans. */
static int cover_spans(const struct loan *loan, uint64_t *ticket) {
  int status = await_spans(loan);
  return status == STATUS_OK ? fences_record(&loan->lane->backlog.fences, 0, ticket) : status;
}

static struct range *cut_behind(const struct loan *loan, struct span span, uint64_t ticket) {
  struct ranges *ranges = &loan->arena->ranges;
  struct range *range =
      ranges_cut(ranges, ranges_find(ranges, span.address), span.address, span.bytes, NULL);
  range->backlog = &loan->lane->backlog;
  range->ticket = ticket;
  return range;
}

static int take_run(struct loan *loan, uint64_t bytes, struct range **range) {
  struct span run;
  for (int zone = 0; !loan->count && zone < ZONE_SPILL; zone++)
    for (struct range *cursor = loan->arena->ranges.zones[zone].first;
         !loan->count && next_run(loan, &cursor, &run);)
      if (run.bytes >= bytes && !add_span(loan, (struct span){run.address, bytes})) break;
  if (!loan->count || !ranges_reserve(&loan->arena->ranges, 2)) return STATUS_FULL;
  uint64_t ticket = 0;
  int status = cover_spans(loan, &ticket);
  if (status == STATUS_OK) *range = cut_behind(loan, loan->spans[0], ticket);
  return status;
}

/* The longest pages come first, because the time goes by their number. */
static void find_pages(struct loan *loan, uint64_t bytes) {
  const struct pages *pages = &loan->arena->pages;
  struct span run;
  for (int zone = loan->top_zone; zone >= 0; zone--)
    for (struct range *cursor = loan->arena->ranges.zones[zone].first;
         loan->bytes < bytes && next_run(loan, &cursor, &run);) {
      uint64_t start = pages_ceiling(pages, run.address);
      uint64_t end = pages_floor(pages, run.address + run.bytes);
      if (start >= end) continue;
      if (end - start > bytes - loan->bytes)
        end = pages_ceiling(pages, start + bytes - loan->bytes);
      if (!add_span(loan, (struct span){start, end - start})) return;
    }
}

static int map_stitched(const struct loan *loan, struct range *hole, uint64_t fresh) {
  struct pages *pages = &loan->arena->pages;
  uint64_t end = hole->address;
  int status = pages_add(pages, &end, fresh, zone_page_bytes(hole->zone), PAGE_SHARED);
  for (size_t i = 0; status == STATUS_OK && i < loan->count; i++)
    status = pages_alias(pages, &end, loan->spans[i].address, loan->spans[i].bytes);
  return finish_mapping(loan->arena, hole, end, status);
}

static int stitch(struct loan *loan, uint64_t bytes, uint64_t headroom, struct range **range) {
  struct arena *arena = loan->arena;
  struct ranges *ranges = &arena->ranges;
  uint64_t whole = round_up(bytes, SLOT_BYTES);
  uint64_t room = budget_room(arena->budget, headroom + ROOM_MARGIN);
  if (gauge_read(&arena->pages.spare) + room < whole) return STATUS_FULL;
  find_pages(loan, whole);
  uint64_t fresh = minus(whole, loan->bytes);
  uint64_t length = fresh + loan->bytes;
  struct range *hole = range_of(bins_fit(&ranges->zones[zone_for(bytes)].voids, length));
  if (!loan->count || fresh > room || !hole || !ranges_reserve(ranges, 2 * loan->count + 4))
    return STATUS_FULL;

  uint64_t ticket = 0;
  int status = cover_spans(loan, &ticket);
  if (status == STATUS_OK) status = map_stitched(loan, hole, fresh);
  if (status != STATUS_OK) return status;
  budget_confirm(arena->budget, fresh);
  for (size_t i = 0; i < loan->count; i++)
    (void)ranges_put(ranges, cut_behind(loan, loan->spans[i], ticket), RANGE_GHOST);
  uint64_t address = hole->address;
  *range = cut_behind(loan, (struct span){address, bytes}, ticket);
  if (length > bytes)
    (void)ranges_put(ranges,
                     cut_behind(loan, (struct span){address + bytes, length - bytes}, ticket),
                     RANGE_PENDING);
  return STATUS_OK;
}

/* Moving a page takes about 25 us. So stitching to save memory may take 25 ms at once, and a
 * quarter of a percent of the time after that. */
#define THRIFT_BURST (1024 * THRIFT_PAGE_COST)
#define THRIFT_PAGE_COST (10 * MILLISECOND)
/* A stitched block has no neighbour to share its last page with, which shorter ones would feel. */
#define THRIFT_BLOCK_MIN (32 * MIB)
enum {
  THRIFT_SHARE = 24, /* growing by less than this part of the live bytes is not worth avoiding */
  RANGES_PER_PAGE_COST = 512, /* the search passes them all */
};

int stitch_to_save(struct arena *arena, const struct order *order, uint64_t bytes,
                   struct range **range) {
  int zone = zone_for(bytes);
  if (bytes < greater(THRIFT_BLOCK_MIN, arena->live / THRIFT_SHARE) ||
      gauge_read(&arena->pages.spare) < bytes)
    return STATUS_FULL;
  uint64_t now = budget_now(arena->budget);
  uint64_t pages = bytes / zone_page_bytes(zone) + arena->blocks.count / RANGES_PER_PAGE_COST;
  uint64_t paid_at = greater(arena->thrift_paid_at, now) + pages * THRIFT_PAGE_COST;
  if (paid_at > now + THRIFT_BURST) return STATUS_FULL;
  arena->thrift_paid_at = paid_at;
  struct loan loan = {.arena = arena, .lane = order->lane, .reach = REACH_OWN, .top_zone = zone};
  int status = stitch(&loan, bytes, order->headroom, range);
  free(loan.spans);
  return status;
}

int borrow(struct arena *arena, const struct order *order, uint64_t bytes, struct range **range) {
  struct loan loan = {.arena = arena, .lane = order->lane, .top_zone = ZONE_HUGE};
  uint64_t pending = gauge_read(&arena->ranges.pending) + gauge_read(&arena->ranges.spill_free);
  bool others = order->tenant->may_await && pending > order->lane->backlog.bytes;
  int status = STATUS_FULL;
  for (int reach = REACH_OWN; status == STATUS_FULL && reach <= (others ? REACH_ALL : REACH_OWN);
       reach++) {
    loan.reach = (enum reach)reach;
    loan.bytes = loan.count = 0;
    status = take_run(&loan, bytes, range);
    loan.bytes = loan.count = 0;
    if (status == STATUS_FULL) status = stitch(&loan, bytes, order->headroom, range);
  }
  free(loan.spans);
  return status;
}
