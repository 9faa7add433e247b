/* Two pages that never have a tensor at the same time take turns on one frame of the card.
 *
 * A framework's cache has holes even at its peak, and each would push as much data to the host.
 * Both partners are mapped to the card's frame, so a turn costs a pause and no call. The one that
 * waits counts as on the host, and keeps a frame there for when both are needed at once. */
#include "pool/base/array.h"
#include "pool/front/private.h"

#include <stdlib.h>

/* A shorter tensor does not pay for two pauses in each step. */
#define TENSOR_MIN (128 * MIB)
/* A framework on a full card unmaps a freed page at its very next allocation, so this is ample. */
enum { LAUNCHES_UNTIL_LENT = 2 };
enum { CLASHES_ENOUGH = 2 };

struct lenders {
  struct candidate *next, *end;
  uint64_t room; /* on the card, which is better than any of them */
};

static bool waits_its_turn(const struct page *page) {
  return page->partner && page->place == PLACE_HOST;
}

static bool may_share(struct pool *pool, const struct page *page) {
  return page->stand_in && page->clashes < CLASHES_ENOUGH && moving_can_move(pool, page);
}

static bool may_lend(struct pool *pool, const struct page *page) {
  return page->place == PLACE_CARD && may_share(pool, page) &&
         moving_is_empty(pool, page, LAUNCHES_UNTIL_LENT);
}

/* Only a page that lies wholly in a new tensor has no contents to keep. */
static bool may_borrow(struct pool *pool, const struct mapping *mapping, struct span tensor) {
  return mapping->page->place == PLACE_HOST && tensor.bytes >= TENSOR_MIN &&
         mapping->address >= tensor.address &&
         mapping_end(mapping) <= tensor.address + tensor.bytes && may_share(pool, mapping->page);
}

static int compare_last_uses(const void *first, const void *second) {
  uint64_t a = ((const struct candidate *)first)->rank;
  uint64_t b = ((const struct candidate *)second)->rank;
  return (a > b) - (a < b);
}

/* For pages like this one, the longest unused first. */
static struct lenders find_lenders(struct pool *pool, const struct page *like) {
  struct moving *moving = &pool->moving;
  size_t count = 0;
  LIST_EACH (link, &pool->arena.pages.all) {
    struct page *page = OWNER(link, struct page, listed);
    if (!page->partner && page->bytes == like->bytes && page->traits == like->traits &&
        may_lend(pool, page) &&
        array_reserve(&moving->plan, count, &moving->capacity, sizeof *moving->plan))
      moving->plan[count++] = (struct candidate){.page = page, .rank = page->history.last};
  }
  struct lenders lenders = {.room = moving_room(pool)};
  if (!count) return lenders;
  qsort(moving->plan, count, sizeof *moving->plan, compare_last_uses);
  return (struct lenders){moving->plan, moving->plan + count, lenders.room};
}

/* A lender that has lain unused since the page's last turn would end the turns, and their pauses.
 */
static void take_turn(struct pool *pool, struct page *page, const struct lenders *lenders) {
  bool is_free = may_lend(pool, page->partner) && moving_can_move(pool, page);
  bool has_better = lenders->room >= page->bytes ||
                    (lenders->next != lenders->end && lenders->next->rank < page->history.last);
  if (!is_free && page->partner->clashes < CLASHES_ENOUGH) page->partner->clashes++;
  if (is_free && !has_better)
    page_trade_frames(page, page->partner);
  else
    page_part(&pool->budget, page);
}

static void borrow(struct pool *pool, struct page *page, struct lenders *lenders) {
  if (lenders->room >= page->bytes) {
    lenders->room -= page->bytes;
  } else if (lenders->next != lenders->end) {
    struct page *lender = lenders->next++->page;
    if (lender->bytes != page->bytes || lender->traits != page->traits ||
        !page_remap(&pool->budget, page, lender->frame.handle))
      return;
    page->partner = lender;
    lender->partner = page;
    page_trade_frames(page, lender);
  }
}

/* The first page of the tensor that has something to gain from a pause, or null. */
static const struct page *first_in_need(struct pool *pool, struct span tensor) {
  PAGES_EACH (mapping, &pool->arena.pages, tensor)
    if (waits_its_turn(mapping->page)) return mapping->page;
  PAGES_EACH (mapping, &pool->arena.pages, tensor) {
    if (!may_borrow(pool, mapping, tensor)) continue;
    struct lenders lenders = find_lenders(pool, mapping->page);
    return lenders.next && lenders.room < tensor.bytes ? mapping->page : NULL;
  }
  return NULL;
}

static void share_in_pause(struct pool *pool, struct span tensor) {
  const struct page *first = first_in_need(pool, tensor);
  if (!first) return;
  struct lenders lenders = find_lenders(pool, first);
  PAGES_EACH (mapping, &pool->arena.pages, tensor) {
    bool had_turn = waits_its_turn(mapping->page);
    if (had_turn) take_turn(pool, mapping->page, &lenders);
    if (had_turn ? mapping->page->place == PLACE_HOST && may_share(pool, mapping->page)
                 : may_borrow(pool, mapping, tensor))
      borrow(pool, mapping->page, &lenders);
  }
}

/* Work on other streams may still use the partner's last tensor, so without a pause they part. */
void turns_admit(struct pool *pool, struct span tensor) {
  lock(&pool->arena.lock);
  bool is_needed = first_in_need(pool, tensor);
  unlock(&pool->arena.lock);
  if (!is_needed) return;
  bool is_paused = moving_pause(pool);
  uint64_t start = budget_now(&pool->budget);
  lock(&pool->arena.lock);
  if (is_paused) share_in_pause(pool, tensor);
  PAGES_EACH (mapping, &pool->arena.pages, tensor)
    if (waits_its_turn(mapping->page)) page_part(&pool->budget, mapping->page);
  unlock(&pool->arena.lock);
  if (is_paused) moving_resume(pool, start, 0);
}

void turns_end(struct pool *pool) {
  lock(&pool->arena.lock);
  LIST_EACH (link, &pool->arena.pages.all)
    page_part(&pool->budget, OWNER(link, struct page, listed));
  unlock(&pool->arena.lock);
}
