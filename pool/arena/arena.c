#include "pool/arena/private.h"

#include <stdlib.h>

bool arena_init(struct arena *arena, struct budget *budget) {
  *arena = (struct arena){.budget = budget};
  lock_init(&arena->lock);
  lock_init(&arena->events_lock);
  list_init(&arena->lanes);
  list_init(&arena->unused_lanes);
  list_init(&arena->quick_lanes);
  ranges_init(&arena->ranges);
  return pages_init(&arena->pages, budget);
}

static void free_lanes(struct link *lanes) {
  LIST_EACH (link, lanes) {
    struct lane *lane = OWNER(link, struct lane, member);
    fences_detach(&lane->backlog.fences);
    free(lane->backlog.bins);
    free(lane->quick_bins);
    free(lane->follows.list);
    free(lane->hints.list);
    free(lane);
  }
}

void arena_destroy(struct arena *arena) {
  events_destroy(arena);
  free_lanes(&arena->lanes);
  free_lanes(&arena->unused_lanes);
  for (struct account *account = NULL; (account = arena->accounts); free(account))
    arena->accounts = account->next;
  hash_table_destroy(&arena->open_lanes);
  slab_destroy(&arena->ranges.records);
  pages_destroy(&arena->pages);
}

/* Each zone could hold the whole card. That of long blocks has more, because live blocks cut
 * the addresses up and because stitched pages have two addresses for a while. */
static bool reserve_addresses(struct arena *arena) {
  const struct budget *budget = arena->budget;
  uint64_t card = round_up(budget->settings.total, GIB);
  uint64_t host = round_up(budget->settings.spill, GIB);
  uint64_t lengths[ZONES] = {2 * card, 2 * card, 2 * card, 8 * card + 3 * host};
  uint64_t bytes = 0;
  for (int zone = 0; zone < ZONES; zone++) bytes += lengths[zone];
  if (!arena->base &&
      budget->backend->reserve(budget->device, bytes + PAGE_BYTES_MAX, &arena->base) != STATUS_OK)
    return false;
  if (!ranges_cover(&arena->ranges, arena->base, lengths)) return false;
  arena->pages.staging = arena->base + bytes;
  atomic_store_explicit(&arena->bytes, bytes, memory_order_release);
  return true;
}

bool arena_reserve(struct arena *arena, size_t count) {
  return slab_reserve(&arena->ranges.records, count + 2 * arena->pages.on_host) &&
         page_table_reserve(&arena->pages.table);
}

static int find_range(struct arena *arena, const struct request *request, struct range **range) {
  uint64_t bytes = round_up(request->bytes, BLOCK_ALIGNMENT);
  int status = STATUS_FULL;
  if ((request->lane || request->may_move) && bytes <= arena->budget->settings.total) {
    status = place(arena, request, bytes, range);
    if (status == STATUS_FULL && request->lane && request->effort >= EFFORT_ADVANCE)
      status = take_advance(arena, request, bytes, range);
  }
  if (status == STATUS_FULL && request->effort == EFFORT_SPILL)
    status = place_spilled(arena, request, bytes, range);
  return status;
}

static void issue(struct arena *arena, struct request *request, struct range *range,
                  void *context) {
  gauge_set(&range->requested, request->bytes);
  range->account = request->account;
  range->context = context;
  range_renew(range, request->tag);
  page_table_add_block(&arena->pages.table, &range->address);
  pages_occupy(&arena->pages, range->address, range_bytes(range));
  arena->blocks++;
  arena->taken += range_bytes(range);
  arena->live += request->bytes;
  arena->allocations++;
  if (range->backlog && request->bytes > arena->longest_freed)
    request->rescued = budget_last_room(arena->budget) < request->bytes;
  if (request->lane) {
    account_add(request);
    atomic_store_explicit(&request->lane->thread, request->thread, memory_order_relaxed);
  }
  atomic_store_explicit(&range->key, range->address, memory_order_release);
}

static void lock_for(struct arena *arena, struct lane *lane) {
  if (!pthread_mutex_trylock(&arena->lock)) return;
  lock(&arena->lock);
  if (lane) quick_list_note_contention(lane);
}

int arena_allocate(struct arena *arena, struct request *request, void *context, uint64_t *address) {
  struct lane *lane = request->lane;
  uint64_t quick = lane ? quick_list_take(request) : 0;
  if (quick) {
    *address = quick;
    return STATUS_OK;
  }
  const struct pool_settings *settings = &arena->budget->settings;
  if (request->bytes > plus(settings->total, settings->spill)) return STATUS_FULL;

  int status = STATUS_DECLINED;
  struct range *range = NULL;
  lock_for(arena, lane);
  if (gauge_read(&arena->bytes) || reserve_addresses(arena))
    status = find_range(arena, request, &range);
  if (status == STATUS_OK) {
    *address = range->address;
    issue(arena, request, range, context);
    if (lane || request->may_move) grow_guard(arena, range);
  }
  unlock(&arena->lock);
  /* Memory from another stream opens a seqno, which no later call would seal on such a lane. */
  if (lane && lane->eager && lane->backlog.fences.open)
    (void)fences_seal(&lane->backlog.fences, SEALER_OWNER);
  return status;
}

void arena_put(struct arena *arena, struct range *range) {
  bool pending = range->backlog && !fences_have_retired(&range->backlog->fences, range->seqno);
  for (struct range *rest = NULL; range; range = rest) {
    uint64_t end = range_end(range);
    uint64_t seam = range->on_host ? pages_seam(&arena->pages, range->address, end) : end;
    rest = seam < end ? ranges_split(&arena->ranges, range, seam) : NULL;
    if (range->on_host)
      range->on_host = pages_at(&arena->pages, range->address)->page->place == PLACE_HOST;
    (void)ranges_put(&arena->ranges, range, pending ? RANGE_PENDING : RANGE_IDLE);
  }
}

void arena_take_back(struct arena *arena, struct range *range) {
  page_table_remove_block(&arena->pages.table, range->address);
  pages_vacate(&arena->pages, range->address, range_bytes(range));
  if (range->account) range->account->used -= range_requested(range);
  arena->blocks--;
  arena->taken -= range_bytes(range);
  arena->live -= range_requested(range);
  arena->longest_freed = greater(arena->longest_freed, range_requested(range));
  if (!range->backlog || fences_have_retired(&range->backlog->fences, range->seqno))
    gauge_add(&arena->freed, range_bytes(range));
  arena_put(arena, range);
}

static struct range *block_of(uint64_t *address) {
  return address ? OWNER(address, struct range, address) : NULL;
}

struct range *arena_block_before(const struct arena *arena, uint64_t address) {
  return block_of(page_table_block_before(&arena->pages.table, address));
}

static void describe(const struct range *range, struct block_info *info) {
  info->address = range->address;
  info->bytes = range_requested(range);
  info->serial = gauge_read(&range->serial);
  info->owner = range->account ? range->account->owner : NULL;
  info->context = range->context;
  info->tag = range->tag;
  info->marked = range->marked;
}

int arena_free(struct arena *arena, const struct free_request *request, uint64_t address,
               struct block_info *info) {
  struct lane *lane = request->lane;
  uint64_t seqno = lane && !lane->eager ? fences_seqno(&lane->backlog.fences) : 0;
  int status = lane && !seqno ? fences_record(&lane->backlog.fences, 0, &seqno) : STATUS_OK;
  if (status != STATUS_OK) return status;
  struct range *range = block_of(page_table_guess_block(&arena->pages.table, address));
  uint64_t key = address;
  if (!range || atomic_load_explicit(&range->key, memory_order_relaxed) != key ||
      !atomic_compare_exchange_strong(&range->key, &key, 0))
    return STATUS_INVALID;
  describe(range, info);
  if (lane) {
    range->backlog = &lane->backlog;
    range->seqno = seqno;
  }
  /* Only a thread that allocates on the lane will come back for the block. Host pages go back
   * instead. */
  bool quick = lane && range_requested(range) <= QUICK_BLOCK_MAX &&
               !gauge_read(&arena->budget->spilled) &&
               atomic_load_explicit(&lane->thread, memory_order_relaxed) == request->thread;
  if (quick && quick_list_add(lane, range)) return STATUS_OK;

  lock_for(arena, lane);
  if (quick && quick_list_insert(lane, range)) {
    /* What its own eviction will need; among many blocks, each is a cache miss. */
    __builtin_prefetch(range->before);
    __builtin_prefetch(range->after);
    __builtin_prefetch(pages_at(&arena->pages, address));
  } else {
    arena->frees++;
    arena_take_back(arena, range);
  }
  if (arena->pages.on_host) release_host_pages(arena);
  unlock(&arena->lock);
  return STATUS_OK;
}

static bool is_live(const struct range *range) {
  return atomic_load_explicit(&range->key, memory_order_acquire) != 0;
}

static struct range *live_block_at(struct arena *arena, uint64_t address) {
  struct range *range = arena_block_before(arena, address);
  return range && is_live(range) && address - range->address < range_requested(range) ? range
                                                                                      : NULL;
}

int arena_describe(struct arena *arena, uint64_t address, struct block_info *info) {
  lock(&arena->lock);
  struct range *range = live_block_at(arena, address);
  if (range && !range->serial) range->serial = budget_new_serial(arena->budget);
  if (range) describe(range, info);
  unlock(&arena->lock);
  return range ? STATUS_OK : STATUS_INVALID;
}

void arena_mark(struct arena *arena, uint64_t address, bool marked) {
  lock(&arena->lock);
  struct range *range = live_block_at(arena, address);
  if (range) range->marked = marked;
  unlock(&arena->lock);
}

/* The first live block after `range`, or the first of all for null. */
static struct range *next_block(const struct arena *arena, struct range *range) {
  int zone = range ? range->zone : -1;
  for (range = range ? range->after : NULL; !range || !is_live(range);) {
    if (!range && ++zone == ZONES) return NULL;
    range = range ? range->after : arena->ranges.zones[zone].first;
  }
  return range;
}

void arena_visit_blocks(struct arena *arena, void (*visit)(struct span, void *context, void *),
                        void *argument) {
  for (struct range *range = NULL; (range = next_block(arena, range));)
    visit((struct span){range->address, range_requested(range)}, range->context, argument);
}

void arena_close_context(struct arena *arena, const void *context) {
  lock(&arena->lock);
  lanes_close_context(arena, context);
  for (struct range *next = next_block(arena, NULL), *range = NULL; (range = next);) {
    next = next_block(arena, range);
    if (range->context != context || !atomic_exchange(&range->key, 0)) continue;
    budget_note_end(arena->budget, range->address, range_requested(range), range->tag);
    arena->frees++;
    arena_take_back(arena, range);
  }
  release_host_pages(arena);
  unlock(&arena->lock);
}

void arena_count(struct arena *arena, struct totals *totals) {
  lock(&arena->lock);
  quick_lists_flush(arena);
  totals->live += arena->live + arena->pages.live;
  totals->live_forwarded += arena->pages.live;
  totals->idle += gauge_read(&arena->ranges.idle[PLACE_CARD]);
  totals->reclaimable += gauge_read(&arena->pages.spare[PLACE_CARD]);
  totals->allocations += arena->allocations + arena->pages.allocations;
  totals->frees += arena->frees + arena->pages.frees;
  LIST_EACH (link, &arena->lanes) {
    const struct lane *lane = OWNER(link, struct lane, member);
    totals->pending += lane->backlog.bytes;
    totals->forwarded += gauge_read(&lane->backlog.fences.forwarded);
    totals->allocations += gauge_read(&lane->allocations);
    totals->frees += gauge_read(&lane->frees);
  }
  unlock(&arena->lock);
}

void arena_count_tags(struct arena *arena, uint64_t live[BLOCK_TAGS]) {
  lock(&arena->lock);
  for (struct range *range = NULL; (range = next_block(arena, range));)
    live[range_tag(range)] += range_requested(range);
  pages_count_tags(&arena->pages, live);
  unlock(&arena->lock);
}
