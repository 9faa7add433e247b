/* Follows which pages the launches name, and pauses the device to move them. */
#include "pool/base/array.h"
#include "pool/front/private.h"

/* A wait for the device that was in vain doubles the next one, and puts it off. */
#define PATIENCE_MIN (1000 * MILLISECOND)
#define PATIENCE_MAX (16 * PATIENCE_MIN)
#define RETRY_MIN (10 * MILLISECOND)
enum { BACKOFF = 4 };

enum { OPERANDS_MAX = 256 };
/* Extensions pass kernels the address of a temporary that was freed just before. */
enum { LAUNCHES_UNTIL_EMPTY = 32 };

/* Of pages that take turns on a frame of the card. */
enum partners { PARTNERS_STAY, PARTNERS_MAY_GO };

bool pool_follows_uses(const struct pool *pool) {
  return pool->budget.settings.fits || gauge_read(&pool->budget.peak_spilled);
}

/* From the address to the end of its tensor, or else of its block. */
static bool resolve(struct pool *pool, uint64_t address, struct operand *operand) {
  const struct mapping *mapping = pages_at(&pool->arena.pages, address);
  if (!mapping || (mapping->page->is_programs && !mapping->page->stand_in)) return false;
  bool is_first = false;
  struct span whole = tensors_use(&pool->tensors, address, &is_first);
  if (!whole.bytes && mapping->page->stand_in && !pool_tensor_bytes(pool))
    (void)stand_in_around(&pool->arena.pages, address, &whole);
  if (!whole.bytes && !mapping->page->stand_in) whole = arena_block_at(&pool->arena, address);
  if (!whole.bytes && mapping->page->vacated_at)
    mapping->page->vacated_at = pool->moving.launches + 1;
  *operand = (struct operand){{address, minus(whole.address + whole.bytes, address)},
                              is_first ? USE_IS_FIRST : 0};
  return whole.bytes;
}

static size_t add_operand(struct operand *operands, size_t count, struct operand operand) {
  for (struct operand *old = operands; old < operands + count; old++) {
    if (old->span.address + old->span.bytes != operand.span.address + operand.span.bytes) continue;
    if (operand.span.bytes > old->span.bytes) old->span = operand.span;
    return count;
  }
  operands[count] = operand;
  return count + 1;
}

/* Returns whether one of its pages should leave the host. */
static bool note_use(struct pool *pool, struct operand operand) {
  const struct budget *budget = &pool->budget;
  uint64_t end = operand.span.address + operand.span.bytes;
  bool is_needed = false;
  budget->backend->used(budget->device, pool->moving.launches, operand.span.address,
                        operand.span.bytes, operand.use);
  PAGES_EACH (mapping, &pool->arena.pages, operand.span) {
    struct page *page = mapping->page;
    uint64_t bytes =
        lesser(end, mapping_end(mapping)) - greater(operand.span.address, mapping->address);
    is_needed |= history_note(&page->history, pool->moving.launches, operand.use, bytes,
                              page->bytes, page->place == PLACE_HOST);
  }
  return is_needed;
}

bool moving_can_move(struct pool *pool, const struct page *page) {
  if (!page->mappings || !page_can_move(page) || page->bytes > PAGE_BYTES_MAX) return false;
  return page->stand_in ? page->mappings->access.writers & pool->budget.settings.own_access
                        : arena_page_has_block(&pool->arena, page);
}

/* A graph goes on using the tensors that were freed during its capture. Another thread may forget
 * all tensors meanwhile, so their sum is read last. */
bool moving_is_empty(struct pool *pool, const struct page *page, uint64_t launches) {
  return page->vacated_at && pool->moving.launches + 1 >= page->vacated_at + launches &&
         !pool->budget.backend->has_captured() &&
         !tensors_last_in(&pool->tensors, (struct span){page->mappings->address, page->bytes})
              .bytes &&
         pool_tensor_bytes(pool);
}

uint64_t moving_room(struct pool *pool) {
  struct budget *budget = &pool->budget;
  return budget_room(budget, budget_headroom(budget, EFFORT_PLAIN) +
                                 (budget->settings.fits ? 0 : budget_spill_headroom(budget) / 2));
}

/* With the arena's lock. Leaves the plan in `moving`, and returns its length if anything moves. */
static size_t plan(struct pool *pool, struct situation *situation, enum partners partners) {
  struct moving *moving = &pool->moving;
  const struct budget *budget = &pool->budget;
  size_t count = 0;
  LIST_EACH (link, &pool->arena.pages.all) {
    struct page *page = OWNER(link, struct page, listed);
    if ((page->partner && partners == PARTNERS_STAY) || !moving_can_move(pool, page)) continue;
    if (!array_reserve(&moving->plan, count, &moving->capacity, sizeof *moving->plan)) break;
    moving->plan[count++] = (struct candidate){.page = page,
                                               .history = &page->history,
                                               .address = page->mappings->address,
                                               .bytes = page->bytes,
                                               .on_host = page->place == PLACE_HOST};
  }
  situation->now = moving->launches;
  /* Where host pages only stand in for a cache, the few that can move are all in use. */
  situation->only_into_room = !budget->settings.spill;
  situation->room = moving_room(pool);
  situation->host_room = minus(gauge_read(&budget->spill_ceiling), gauge_read(&budget->spilled));
  return plan_moves(moving->plan, count, *situation) ? count : 0;
}

static bool is_put_off(const struct pool *pool) {
  return budget_now(&pool->budget) < gauge_read(&pool->moving.not_before);
}

bool moving_pause(struct pool *pool) {
  struct moving *moving = &pool->moving;
  const struct budget *budget = &pool->budget;
  if (is_put_off(pool)) return false;
  uint64_t start = budget_now(budget);
  uint64_t patience =
      lesser(greater(gauge_read(&moving->patience), PATIENCE_MIN), budget->settings.drain_timeout);
  int status = budget->backend->pause(budget->device, start + patience);
  uint64_t waited = budget_now(budget) - start;
  if (status == STATUS_OK) return true;
  gauge_set(&moving->not_before, start + waited + RETRY_MIN + BACKOFF * waited);
  if (waited >= patience) gauge_set(&moving->patience, lesser(2 * patience, PATIENCE_MAX));
  return false;
}

void moving_resume(struct pool *pool, uint64_t start, uint64_t moved) {
  const struct budget *budget = &pool->budget;
  uint64_t end = budget_now(budget);
  gauge_add(&pool->moving.paused_ns, end - start);
  budget->backend->resume(budget->device);
  budget->backend->moved(budget->device, start, end, moved);
}

/* The plan is made again in the pause, since other threads went on until then. */
static bool move(struct pool *pool, struct situation situation, enum partners partners) {
  struct moving *moving = &pool->moving;
  if (is_put_off(pool)) return false;
  lock(&pool->arena.lock);
  size_t count = plan(pool, &situation, partners);
  unlock(&pool->arena.lock);
  if (!count || !moving_pause(pool)) return false;
  uint64_t start = budget_now(&pool->budget);
  pool_collect(pool);
  (void)pool_release(pool, UINT64_MAX);
  lock(&pool->arena.lock);
  uint64_t moved = gauge_read(&moving->moved);
  count = plan(pool, &situation, partners);
  for (struct candidate *each = moving->plan; each < moving->plan + count; each++) {
    if (each->moves) page_part(&pool->budget, each->page);
    each->is_empty = each->moves && moving_is_empty(pool, each->page, LAUNCHES_UNTIL_EMPTY);
  }
  if (count) swap_pages(pool, moving->plan, count, situation.room);
  moved = gauge_read(&moving->moved) - moved;
  if (!moved) gauge_set(&moving->not_before, budget_now(&pool->budget) + 10 * RETRY_MIN);
  unlock(&pool->arena.lock);
  moving_resume(pool, start, moved);
  return moved;
}

void pool_before_launch(struct pool *pool, const struct launch *launch) {
  struct operand operands[OPERANDS_MAX];
  size_t count = 0;
  bool is_needed = false;
  lock(&pool->arena.lock);
  for (size_t i = 0; i < launch->count && count < OPERANDS_MAX; i++) {
    struct operand operand;
    if (!resolve(pool, launch->words[i], &operand)) continue;
    operand.use |= launch->is_list ? USE_IN_A_LIST : 0;
    count = add_operand(operands, count, operand);
  }
  if (launch->is_tiled)
    operands_find_reread(operands, count);
  else if (!launch->is_list)
    operands_find_sparse(operands, count, launch->threads);
  uint64_t number = pool->moving.launches += count > 0;
  for (size_t i = 0; i < count; i++) is_needed |= note_use(pool, operands[i]);
  unlock(&pool->arena.lock);
  if (is_needed) (void)move(pool, (struct situation){.launch = number}, PARTNERS_STAY);
}

static void tell_of_tensor(const struct pool *pool, struct span tensor, unsigned what) {
  pool->budget.backend->used(pool->budget.device, 0, tensor.address, tensor.bytes, what);
}

bool pool_add_tensor(struct pool *pool, struct span tensor) {
  if (!tensors_add(&pool->tensors, tensor)) return false;
  if (!pool->budget.settings.fits) return true;
  tell_of_tensor(pool, tensor, TENSOR_BEGINS);
  if (gauge_read(&pool->budget.spilled)) turns_admit(pool, tensor);
  return true;
}

void pool_forget_tensors(struct pool *pool) {
  tensors_clear(&pool->tensors);
  turns_end(pool);
}

void pool_end_tensor(struct pool *pool, uint64_t address) {
  struct span tensor = {address, 0};
  if (!pool_follows_uses(pool)) {
    (void)tensors_remove(&pool->tensors, address);
    return;
  }
  lock(&pool->arena.lock);
  tensor.bytes = tensors_remove(&pool->tensors, address);
  tell_of_tensor(pool, tensor, TENSOR_ENDS);
  PAGES_EACH (mapping, &pool->arena.pages, tensor)
    if (mapping->page->stand_in) mapping->page->vacated_at = pool->moving.launches + 1;
  unlock(&pool->arena.lock);
}

bool pool_evict(struct pool *pool, uint64_t room) {
  struct situation situation = {.wanted = room};
  return move(pool, situation, PARTNERS_STAY) || move(pool, situation, PARTNERS_MAY_GO);
}

void pool_fetch(struct pool *pool, uint64_t handle) {
  lock(&pool->arena.lock);
  struct page *page = stand_in_only_page(&pool->arena.pages, handle);
  bool is_needed = page && page->place == PLACE_HOST &&
                   history_note(&page->history, ++pool->moving.launches, USE_REREADS, page->bytes,
                                page->bytes, true);
  uint64_t number = pool->moving.launches;
  unlock(&pool->arena.lock);
  if (is_needed) (void)move(pool, (struct situation){.launch = number}, PARTNERS_STAY);
}

enum effort pool_first_effort(const struct pool *pool) {
  const struct budget *budget = &pool->budget;
  bool is_spilling = budget->settings.fits && gauge_read(&budget->spilled) &&
                     budget_now(budget) - gauge_read(&pool->moving.spilled_at) < PATIENCE_MIN;
  return is_spilling ? EFFORT_SPILL : EFFORT_PLAIN;
}
