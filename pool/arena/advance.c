/* An advance: a block out of pending memory. The host does not wait: the block's stream is ordered
 * behind the fences of what it takes. While the card has room, a request takes only memory that its
 * stream is ordered behind anyway.
 *
 * A run of free ranges that is long enough is taken where it lies. Otherwise whole pages are
 * stitched together: mapped side by side at a fresh address, while their old addresses stay mapped
 * as aliases for the work that is still queued. */
#include "pool/arena/private.h"

/* The card's figure for its free bytes is a little more than what it will give. */
#define ROOM_MARGIN (16 * MIB)

/* Other threads may take the memory while the lock is dropped. */
enum { PLANS_MAX = 4 };

/* Ever wider circles of donors: first the lanes that the program's events have ordered the stream
 * behind, then those whose `moved_at` is within so many ns, and last those that wait for the host.
 * The longer a stream has stood still, the likelier it waits for this very thread. */
#define BY_EVENTS UINT64_C(0)
#define EVEN_STALLED UINT64_MAX
static const uint64_t circles[] = {BY_EVENTS,         2 * MILLISECOND,    20 * MILLISECOND,
                                   200 * MILLISECOND, 2000 * MILLISECOND, EVEN_STALLED - 1,
                                   EVEN_STALLED};

/* Where a block's memory is to come from. */
struct plan {
  struct range_search search;
  const struct request *request;
  uint64_t wanted;
  struct free_run *runs;
  size_t count, capacity;
  uint64_t bytes; /* in all of them */
};

static void offer(struct range_search *search, uint64_t circle) {
  struct arena *arena = search->arena;
  list_init(&search->donors);
  events_offer(arena, search->lane, &search->donors);
  LIST_EACH (link, &search->donors) quick_list_flush(OWNER(link, struct lane, donor));
  if (circle == BY_EVENTS) return;
  uint64_t now = budget_now(arena->budget);
  LIST_EACH (link, &arena->lanes) {
    struct lane *lane = OWNER(link, struct lane, member);
    const struct fences *fences = &lane->backlog.fences;
    if (lane == search->lane || !lane->backlog.bytes || minus(now, lane->moved_at) > circle)
      continue;
    uint64_t until = gauge_read(&fences->sealed);
    if (circle != EVEN_STALLED && !fences_have_retired(fences, lane->stalled_from))
      until = lesser(until, lane->stalled_from - 1);
    if (until <= lane->offers_until) continue;
    if (!lane->offers_until) list_append(&search->donors, &lane->donor);
    lane->offers_until = until;
  }
}

/* Undoes `offer`. Call it before the arena's lock is dropped. */
static void withdraw(struct range_search *search) {
  LIST_EACH (link, &search->donors) OWNER(link, struct lane, donor)->offers_until = 0;
  list_init(&search->donors);
}

static bool add_run(struct plan *plan, struct free_run run) {
  if (!array_reserve(&plan->runs, plan->count, &plan->capacity, sizeof run)) return false;
  plan->runs[plan->count++] = run;
  plan->bytes += run.bytes;
  return true;
}

/* Lists the last fence of each lane on a run that the stream is not yet ordered behind. */
static bool list_waits(const struct lane *lane, struct free_run run, struct points *waits) {
  for (const struct range *range = run.from; range && range->address < run.address + run.bytes;
       range = range->after)
    if (range->state == RANGE_PENDING && range_end(range) > run.address &&
        !lane_follows(lane, range->backlog, range->seqno) &&
        !points_add(waits, (struct point){range->backlog, range->seqno}))
      return false;
  return true;
}

/* STATUS_OK if the stream is ordered behind every fence on the runs. Otherwise it drops the lock to
 * make it so, and STATUS_BUSY asks for a new plan. If that fails, as when the donor's context is
 * just ending, the request does not get that error: there is only nothing to take. */
static int await_runs(struct range_search *search, const struct free_run *runs, size_t count) {
  struct lane *lane = search->lane;
  struct points waits = {0};
  bool ordered = true;
  for (size_t i = 0; ordered && i < count; i++) ordered = list_waits(lane, runs[i], &waits);
  if (ordered && waits.count) {
    withdraw(search);
    unlock(&search->arena->lock);
    ordered = lane_seal(lane) == STATUS_OK; /* its earlier frees must not fall behind the donor */
    for (const struct point *wait = waits.list; ordered && wait < waits.list + waits.count; wait++)
      ordered = fences_await(&wait->backlog->fences, wait->seqno, lane->backlog.fences.queue) ==
                STATUS_OK;
    lock(&search->arena->lock);
    for (size_t i = 0; ordered && i < waits.count; i++)
      ordered = points_add(&lane->follows, waits.list[i]);
  }
  free(waits.list);
  return !ordered ? STATUS_FULL : waits.count ? STATUS_BUSY : STATUS_OK;
}

static struct range *cut(const struct plan *plan, struct free_run run) {
  return ranges_cut(&plan->search.arena->ranges, run.from, run.address, run.bytes,
                    &plan->search.lane->backlog);
}

static int take_run(struct plan *plan, struct range **range) {
  struct range *first = runs_fit(&plan->search, plan->wanted);
  if (!first || !arena_reserve(plan->search.arena, 1)) return STATUS_FULL;
  struct free_run run = {first, first->address, plan->wanted};
  int status = await_runs(&plan->search, &run, 1);
  if (status == STATUS_OK) *range = cut(plan, run);
  return status;
}

static bool add_pages(struct free_run run, void *argument) {
  struct plan *plan = argument;
  const struct pages *pages = &plan->search.arena->pages;
  uint64_t missing = round_up(plan->wanted, SLOT_BYTES) - plan->bytes;
  bool keeps_guard = plan->request->effort == EFFORT_PLAIN && range_guards(pages, run.from);
  uint64_t start =
      pages_ceiling(pages, run.address + (keeps_guard ? lesser(GUARD_BYTES, run.bytes) : 0));
  uint64_t end = pages_floor(pages, run.address + run.bytes);
  if (start >= end) return true;
  if (end - start > missing) end = pages_ceiling(pages, start + missing);
  return add_run(plan, (struct free_run){run.from, start, end - start}) && end - start < missing;
}

static int map_stitched(const struct plan *plan, struct range *hole, uint64_t fresh) {
  struct arena *arena = plan->search.arena;
  uint64_t end = hole->address;
  int status = pages_add(&arena->pages, &end, fresh, PLACE_CARD);
  for (size_t i = 0; status == STATUS_OK && i < plan->count; i++)
    status = pages_alias(&arena->pages, &end, plan->runs[i].address, plan->runs[i].bytes);
  return finish_mapping(arena, hole, end, status);
}

static int stitch(struct plan *plan, struct range **range) {
  struct arena *arena = plan->search.arena;
  struct ranges *ranges = &arena->ranges;
  uint64_t whole = round_up(plan->wanted, SLOT_BYTES);
  plan->bytes = plan->count = 0;
  runs_visit(&plan->search, true, add_pages, plan);
  uint64_t fresh = minus(whole, plan->bytes);
  uint64_t length = fresh + plan->bytes;
  uint64_t headroom = budget_headroom(arena->budget, plan->request->effort) + ROOM_MARGIN;
  struct range *hole = range_of(bins_fit(&ranges->zones[zone_for(plan->wanted)].unmapped, length));
  if (!plan->count || !hole || (fresh && fresh > budget_room(arena->budget, headroom)) ||
      !arena_reserve(arena, 2 * plan->count + 2))
    return STATUS_FULL;
  int status = await_runs(&plan->search, plan->runs, plan->count);
  if (status == STATUS_OK) status = map_stitched(plan, hole, fresh);
  if (status != STATUS_OK) return status;

  budget_confirm(arena->budget, fresh);
  struct range *block = *range = cut(plan, (struct free_run){hole, hole->address, length});
  for (size_t i = 0; i < plan->count; i++) {
    const struct range *alias = ranges_put(ranges, cut(plan, plan->runs[i]), RANGE_ALIAS);
    if (alias->backlog) block->backlog = alias->backlog;
    block->seqno = greater(block->seqno, alias->seqno);
  }
  if (length > plan->wanted)
    arena_put(arena, ranges_split(ranges, block, block->address + plan->wanted));
  return STATUS_OK;
}

/* The search is bounded by a small part of what new pages, or a drain, would cost. */
static int carry_out(struct plan plan, uint64_t circle, int (*take)(struct plan *, struct range **),
                     struct range **range) {
  uint64_t steps = (plan.request->effort == EFFORT_PLAIN ? 256 : 16384) + plan.wanted / (16 * KIB);
  plan.search.lane = plan.request->lane;
  plan.search.supply = SUPPLY_DONORS;
  int status = STATUS_BUSY;
  for (int plans = 0; status == STATUS_BUSY && plans < PLANS_MAX; plans++) {
    plan.search.steps = steps;
    offer(&plan.search, circle);
    status = take(&plan, range);
    withdraw(&plan.search);
  }
  free(plan.runs);
  return status == STATUS_BUSY ? STATUS_FULL : status;
}

int reuse_run(struct arena *arena, const struct request *request, unsigned zones, uint64_t bytes,
              struct range **range) {
  struct plan plan = {.search = {arena, .zones = zones}, .request = request, .wanted = bytes};
  return zones ? carry_out(plan, BY_EVENTS, take_run, range) : STATUS_FULL;
}

/* Stitching takes about 80 us a page, and the rate limit books 100 times that. So stitch_to_save
 * may take about 25 ms in a burst, and 1% of the time after that. */
#define SAVING_PAGE_COST (8 * MILLISECOND)
#define SAVING_BURST (300 * SAVING_PAGE_COST)
/* A stitched block has no neighbour to share its last page with, which wastes too much for a
 * shorter block. */
#define SAVING_BLOCK_MIN (32 * MIB)
/* Growing by less than this part of the live bytes is not worth avoiding. */
enum { SAVING_SHARE = 24 };

int stitch_to_save(struct arena *arena, const struct request *request, uint64_t bytes,
                   struct range **range) {
  if (bytes < greater(SAVING_BLOCK_MIN, arena->live / SAVING_SHARE) ||
      gauge_read(&arena->pages.spare[PLACE_CARD]) < bytes / 2)
    return STATUS_FULL;
  uint64_t now = budget_now(arena->budget);
  uint64_t pages = 1 + bytes / arena->pages.longest[PLACE_CARD];
  uint64_t paid_at = greater(arena->stitching_paid_at, now);
  if (paid_at > now + SAVING_BURST) return STATUS_FULL;
  struct plan plan = {.search = {arena, .zones = ALL_ZONES}, .request = request, .wanted = bytes};
  int status = carry_out(plan, BY_EVENTS, stitch, range);
  if (status == STATUS_OK) arena->stitching_paid_at = paid_at + pages * SAVING_PAGE_COST;
  return status;
}

int take_advance(struct arena *arena, const struct request *request, uint64_t bytes,
                 struct range **range) {
  struct plan plan = {.search = {arena, .zones = ALL_ZONES}, .request = request, .wanted = bytes};
  const gauge *pending = arena->ranges.pending;
  bool others = request->account->may_wait &&
                pending[PLACE_CARD] + pending[PLACE_HOST] > request->lane->backlog.bytes;
  int status = STATUS_FULL;
  for (size_t i = 0; status == STATUS_FULL && i < (others ? sizeof circles / sizeof *circles : 1);
       i++) {
    status = carry_out(plan, circles[i], take_run, range);
    if (status == STATUS_FULL) status = carry_out(plan, circles[i], stitch, range);
  }
  return status;
}
