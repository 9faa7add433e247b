/* The functions of pool/sharing.h: pinning, exporting and lending pages that could otherwise
 * move. */
#include "pool/front/private.h"

#include <stdlib.h>

/* For the pause that a page may need in order to reach the card. */
#define PATIENCE (10000 * MILLISECOND)
#define RETRY_INTERVAL (10 * MILLISECOND)

struct loan {
  struct link member; /* among the pool's, under the arena's lock */
  struct memory_name name;
  bool has_freed_block;
  size_t count;
  struct hold *pages;
};

static uint64_t deadline_from_now(const struct pool *pool) {
  return budget_now(&pool->budget) + lesser(PATIENCE, pool->budget.settings.drain_timeout);
}

static bool waits_to_retry(const struct pool *pool, uint64_t deadline) {
  if (budget_now(&pool->budget) >= deadline) return false;
  pool->budget.backend->sleep(pool->budget.device, RETRY_INTERVAL);
  return true;
}

/* add_page, pin, pin_span and unit_around need the pages' `lock`. */

/* A page with no record never moves. */
static bool add_page(struct pager *pager, struct reach *reach, const struct page *page) {
  return page->movable && reach_add_page(pager, reach, page->movable);
}

static void pin(struct pager *pager, struct movable *page) {
  page->page->is_pinned = page->is_raw = true;
  movable_fill(pager, page);
  movable_refile(pager, page);
}

static void pin_span(struct pager *pager, struct span span) {
  struct reach reach;
  reach_begin(pager, &reach, WORK_QUERY);
  PAGES_EACH (mapping, pager->pages, span)
    if (!mapping->page->is_pinned && !add_page(pager, &reach, mapping->page))
      mapping->page->is_pinned = true;
  if (reach.hold_count) (void)pager_fetch(pager, &reach);
  for (const struct hold *hold = reach.holds; hold < reach.holds + reach.hold_count; hold++)
    if (hold_page(hold) && hold->is_held) pin(pager, hold->page);
  reach_end(pager, &reach);
}

static struct span unit_around(struct pager *pager, uint64_t address) {
  struct region *region = NULL;
  bool is_known = pager->follows && regions_resolve(pager, address, &region) && region;
  return is_known ? region->span : (struct span){address, 1};
}

void pool_pin(struct pool *pool, struct span span) {
  pager_lock(&pool->pager);
  pin_span(&pool->pager, span);
  pager_unlock(&pool->pager);
}

void pool_pin_around(struct pool *pool, uint64_t address) {
  pager_lock(&pool->pager);
  pin_span(&pool->pager, unit_around(&pool->pager, address));
  pager_unlock(&pool->pager);
}

int pool_name_block(struct pool *pool, uint64_t address, struct memory_name *name) {
  struct block_info block;
  if (!pool_in_arena(pool, address) || arena_describe(&pool->arena, address, &block) != STATUS_OK ||
      !block.context)
    return STATUS_DECLINED;
  *name = (struct memory_name){block.address, block.serial};
  return STATUS_OK;
}

int pool_name_stand_in(struct pool *pool, uint64_t handle, struct memory_name *name) {
  lock(&pool->arena.lock);
  const struct stand_in *stand_in = stand_in_of(&pool->arena.pages, handle);
  if (stand_in) *name = (struct memory_name){handle, stand_in->serial};
  unlock(&pool->arena.lock);
  return stand_in ? STATUS_OK : STATUS_DECLINED;
}

/* With the arena's lock. */
static struct stand_in *find_stand_in(struct pool *pool, struct memory_name name) {
  struct stand_in *stand_in = stand_in_of(&pool->arena.pages, name.key);
  return stand_in && stand_in->serial == name.serial ? stand_in : NULL;
}

/* Takes the pages' lock, and begins a reach with the pages of the memory, in order. The caller ends
 * both, after a failure too. */
static int gather(struct pool *pool, struct memory_name name, struct reach *reach,
                  struct loan_extent *extent) {
  struct pager *pager = &pool->pager;
  struct block_info block = {0};
  bool is_block = pool_in_arena(pool, name.key) &&
                  arena_describe(&pool->arena, name.key, &block) == STATUS_OK &&
                  block.serial == name.serial;
  lock(&pool->arena.lock);
  const struct stand_in *stand_in = find_stand_in(pool, name);
  pager_lock(pager);
  reach_begin(pager, reach, WORK_QUERY);
  bool has_all = true;
  for (size_t i = 0; stand_in && i < stand_in->count; i++)
    has_all &= add_page(pager, reach, stand_in->pages[i]);
  *extent = (struct loan_extent){.bytes = stand_in ? stand_in->bytes : block.bytes};
  unlock(&pool->arena.lock);
  if (is_block) {
    extent->offset = block.address - pages_floor(pager->pages, block.address);
    PAGES_EACH (mapping, pager->pages, ((struct span){block.address, block.bytes}))
      has_all &= add_page(pager, reach, mapping->page);
  }
  extent->pages = reach->hold_count;
  for (size_t i = 0; i < reach->hold_count; i++)
    extent->page_bytes += movable_bytes(reach->holds[i].page);
  if (!has_all) return STATUS_FULL;
  return reach->hold_count ? STATUS_OK : STATUS_INVALID;
}

static int let_go(struct pool *pool, struct reach *reach, int status) {
  reach_end(&pool->pager, reach);
  pager_unlock(&pool->pager);
  return status;
}

/* As gather, and holds the pages on the card. */
static int fetch(struct pool *pool, struct memory_name name, struct reach *reach,
                 struct loan_extent *extent) {
  (void)pool_card_room(pool);
  for (uint64_t deadline = deadline_from_now(pool);;) {
    int status = gather(pool, name, reach, extent);
    if (status == STATUS_OK) status = pager_fetch(&pool->pager, reach);
    if (status != STATUS_BUSY || budget_now(&pool->budget) >= deadline) return status;
    (void)let_go(pool, reach, status);
    (void)waits_to_retry(pool, deadline);
  }
}

/* The driver exports one frame, so a stand-in of many pages is copied into one. */

static int take_whole_page(struct pool *pool, uint64_t bytes, uint32_t traits, struct page **page) {
  struct pages *pages = &pool->arena.pages;
  lock(&pool->arena.lock);
  lock(&pages->map_lock);
  int status = page_create(pages, bytes, PLACE_CARD, traits, page);
  if (status == STATUS_OK) {
    budget_confirm(&pool->budget, bytes);
    pager_lock(&pool->pager);
    (*page)->is_pinned = true;
    if ((*page)->movable) pin(&pool->pager, (*page)->movable);
    pager_unlock(&pool->pager);
  }
  unlock(&pages->map_lock);
  unlock(&pool->arena.lock);
  return status;
}

/* With the pages' lock: a page with no data need not come back to be copied. */
static int hold_contents(struct pager *pager, struct reach *reach) {
  const char *failed = NULL;
  size_t count = 0;
  for (size_t i = 0; i < reach->hold_count; i++)
    if (reach->holds[i].page->has_data) reach->holds[count++] = reach->holds[i];
  reach->hold_count = count;
  return pager_obtain(pager, reach, &failed);
}

/* With `map_lock`. */
static bool has_contents_mapped(struct pager *pager, const struct stand_in *stand_in) {
  bool all = true;
  pager_lock(pager);
  for (size_t i = 0; i < stand_in->count; i++)
    all &= stand_in->pages[i]->shown || !stand_in->pages[i]->movable->has_data;
  pager_unlock(pager);
  return all;
}

/* One attempt. Memory that has never been mapped has no contents, and needs no pause. */
static int move_into(struct pool *pool, struct memory_name name, struct page *whole, bool is_fresh,
                     uint64_t deadline) {
  const struct budget *budget = &pool->budget;
  struct pages *pages = &pool->arena.pages;
  struct reach reach;
  struct loan_extent extent;
  int status = gather(pool, name, &reach, &extent);
  if (status == STATUS_OK && !is_fresh) status = hold_contents(&pool->pager, &reach);
  pager_unlock(&pool->pager);
  if (status == STATUS_OK && !is_fresh) status = budget->backend->pause(budget->device, deadline);
  if (status == STATUS_OK) {
    lock(&pool->arena.lock);
    lock(&pages->map_lock);
    struct stand_in *stand_in = find_stand_in(pool, name);
    if (!stand_in)
      status = STATUS_INVALID;
    else if (stand_in->count == 1 ||
             (is_fresh ? stand_in->was_mapped : !has_contents_mapped(&pool->pager, stand_in)))
      status = STATUS_BUSY;
    else
      status = stand_in_join(pages, stand_in, whole);
    unlock(&pages->map_lock);
    unlock(&pool->arena.lock);
    if (!is_fresh) budget->backend->resume(budget->device);
  }
  pager_lock(&pool->pager);
  return let_go(pool, &reach, status);
}

static int join(struct pool *pool, struct memory_name name) {
  struct page *whole = NULL;
  int status = STATUS_BUSY;
  uint64_t deadline = deadline_from_now(pool);
  do {
    lock(&pool->arena.lock);
    const struct stand_in *found = find_stand_in(pool, name);
    bool is_divided = found && found->count > 1;
    bool is_fresh = found && !found->was_mapped;
    uint64_t bytes = found ? found->bytes : 0;
    uint32_t traits = found ? found->pages[0]->traits : 0;
    unlock(&pool->arena.lock);
    status = STATUS_OK;
    if (!is_divided) break;
    if (!whole && (status = take_whole_page(pool, bytes, traits, &whole)) == STATUS_FULL) {
      bool has_gained = pool_release(pool, UINT64_MAX);
      has_gained |= bytes <= budget_capacity(&pool->budget) && pool_evict(pool, bytes);
      if (has_gained || budget_room(&pool->budget, 0) >= bytes) status = STATUS_BUSY;
    }
    if (whole && (status = move_into(pool, name, whole, is_fresh, deadline)) == STATUS_OK)
      return status;
  } while (status == STATUS_BUSY && waits_to_retry(pool, deadline));
  if (whole) {
    lock(&pool->arena.lock);
    lock(&pool->arena.pages.map_lock);
    budget_note_return(&pool->budget, page_release(&pool->arena.pages, whole));
    unlock(&pool->arena.pages.map_lock);
    unlock(&pool->arena.lock);
  }
  return status == STATUS_DECLINED ? STATUS_BUSY : status;
}

/* Outside fit, the pager may not have started, and then every page is where it was made. */
static bool pin_if_unfollowed(struct pool *pool, uint64_t handle, uint64_t *own) {
  lock(&pool->arena.lock);
  const struct stand_in *stand_in = stand_in_of(&pool->arena.pages, handle);
  struct page *page = stand_in && stand_in->count == 1 ? stand_in->pages[0] : NULL;
  bool is_pinned = page && !pool->pager.follows && page->frames[PLACE_CARD];
  if (is_pinned) {
    page->is_pinned = true;
    *own = page->frames[PLACE_CARD]->handle;
  }
  unlock(&pool->arena.lock);
  return is_pinned;
}

int pool_export_stand_in(struct pool *pool, uint64_t handle, uint64_t *own) {
  struct memory_name name;
  int status = pool_name_stand_in(pool, handle, &name);
  if (status != STATUS_OK || pin_if_unfollowed(pool, handle, own)) return status;
  if ((status = join(pool, name)) != STATUS_OK) return status;
  struct reach reach;
  struct loan_extent extent;
  if ((status = fetch(pool, name, &reach, &extent)) == STATUS_OK) {
    pin(&pool->pager, reach.holds[0].page);
    *own = reach.holds[0].page->page->frames[PLACE_CARD]->handle;
  }
  return let_go(pool, &reach, status);
}

/* Loans */

/* With the arena's lock: a loan of this memory, or null. With `is_freed`, only a loan that has put
 * off the block's free. */
static struct loan *find_loan(struct pool *pool, struct memory_name name, bool is_freed) {
  LIST_EACH (link, &pool->loans) {
    struct loan *loan = OWNER(link, struct loan, member);
    if (loan->name.key == name.key && loan->name.serial == name.serial &&
        (loan->has_freed_block || !is_freed))
      return loan;
  }
  return NULL;
}

int pool_keep_if_lent(struct pool *pool, uint64_t address, struct block_info *info) {
  if (!gauge_read(&pool->loan_count) || arena_describe(&pool->arena, address, info) != STATUS_OK ||
      info->address != address)
    return STATUS_DECLINED;
  struct memory_name name = {address, info->serial};
  lock(&pool->arena.lock);
  struct loan *loan = find_loan(pool, name, false);
  int status = find_loan(pool, name, true) ? STATUS_INVALID : STATUS_OK;
  if (loan && status == STATUS_OK) loan->has_freed_block = true;
  unlock(&pool->arena.lock);
  return loan ? status : STATUS_DECLINED;
}

static int lend_pages(struct pool *pool, struct loan *loan, struct loan_extent *extent) {
  struct reach reach;
  int status = fetch(pool, loan->name, &reach, extent);
  if (status == STATUS_OK && !(loan->pages = calloc(reach.hold_count, sizeof *loan->pages)))
    status = STATUS_FULL;
  for (; status == STATUS_OK && loan->count < reach.hold_count; loan->count++) {
    struct page *page = (loan->pages[loan->count] = reach.holds[loan->count]).page->page;
    page->loans++;
    page->frames[PLACE_CARD]->was_lent = true;
  }
  return let_go(pool, &reach, status);
}

int pool_lend(struct pool *pool, struct memory_name name, struct loan **loan,
              struct loan_extent *extent) {
  if (!(*loan = calloc(1, sizeof **loan))) return STATUS_FULL;
  (*loan)->name = name;
  lock(&pool->arena.lock);
  int status = find_loan(pool, name, true) ? STATUS_INVALID : STATUS_OK;
  list_append(&pool->loans, &(*loan)->member);
  gauge_add(&pool->loan_count, 1);
  unlock(&pool->arena.lock);
  if (status == STATUS_OK) status = join(pool, name);
  if (status == STATUS_OK) status = lend_pages(pool, *loan, extent);
  if (status == STATUS_OK) return status;
  pool_end_loan(pool, *loan);
  *loan = NULL;
  return status;
}

int pool_use_lent_frame(struct pool *pool, const struct loan *loan, size_t index,
                        int (*use)(uint64_t handle, uint64_t bytes, void *), void *argument) {
  lock(&pool->arena.pages.map_lock);
  const struct movable *page = hold_page(&loan->pages[index]);
  const struct frame *frame = page ? page->page->frames[PLACE_CARD] : NULL;
  int status = frame ? use(frame->handle, frame->bytes, argument) : STATUS_INVALID;
  unlock(&pool->arena.pages.map_lock);
  return status;
}

void pool_end_loan(struct pool *pool, struct loan *loan) {
  struct pager *pager = &pool->pager;
  pager_lock(pager);
  for (size_t i = 0; i < loan->count; i++) {
    struct movable *page = hold_page(&loan->pages[i]);
    if (!page) continue;
    page->page->loans--;
    movable_fill(pager, page); /* the borrower may be the only one who has written to it */
    movable_refile(pager, page);
  }
  pager->is_unsettled = true;
  pager_unlock(pager);

  lock(&pool->arena.lock);
  list_remove(&loan->member);
  gauge_sub(&pool->loan_count, 1);
  struct loan *heir = loan->has_freed_block ? find_loan(pool, loan->name, false) : NULL;
  if (heir) heir->has_freed_block = true;
  unlock(&pool->arena.lock);
  /* The end of its context may have taken the block meanwhile. */
  struct block_info block;
  if (loan->has_freed_block && !heir &&
      arena_describe(&pool->arena, loan->name.key, &block) == STATUS_OK &&
      block.serial == loan->name.serial)
    (void)pool_free(pool, &(struct free_request){0}, block.address, &block);
  free(loan->pages);
  free(loan);
}
