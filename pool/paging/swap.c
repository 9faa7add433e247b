/* Carries a plan out, while the device is paused. A copy in each direction can be under way at
 * once. Whatever fails, the page stays where it was. */
#include "pool/front/private.h"

struct transfer {
  struct page *page; /* null if none is under way */
  struct frame other;
  bool is_copied; /* an empty page is not */
};

/* The frame that the last eviction has left on the card, for the next fetch. The driver clears one
 * that it gets back, and on a full card a new one waits for that. */
struct vacancy {
  uint64_t handle;
  const struct page *like; /* null if there is none */
};

static void release_vacancy(struct pool *pool, struct vacancy *vacancy) {
  if (vacancy->like) pages_release_frame(&pool->arena.pages, vacancy->handle, vacancy->like->bytes);
  vacancy->like = NULL;
}

static bool take_card_frame(struct pool *pool, const struct page *page, struct vacancy *vacancy,
                            uint64_t *handle) {
  struct budget *budget = &pool->budget;
  if (vacancy->like && vacancy->like->bytes == page->bytes &&
      vacancy->like->traits == page->traits) {
    *handle = vacancy->handle;
    vacancy->like = NULL;
    return true;
  }
  release_vacancy(pool, vacancy);
  if (!budget_charge(budget, page->bytes, 0)) return false;
  if (budget->backend->page_create(budget->device, page->bytes, false, page->traits, handle) !=
      STATUS_OK) {
    budget_refund(budget, page->bytes);
    return false;
  }
  gauge_raise(&budget->peak_held, gauge_read(&budget->held));
  return true;
}

static void commit(struct pool *pool, struct transfer *transfer, enum place place) {
  struct page *page = transfer->page;
  struct budget *budget = &pool->budget;
  struct frame old = page->frame;
  page->frame = transfer->other;
  transfer->other = old;
  if (page->stand_in)
    pages_set_place(&pool->arena.pages, page, place);
  else
    arena_set_place(&pool->arena, page, place);
  gauge_raise(&budget->peak_spilled, gauge_read(&budget->spilled));
  gauge_add(&pool->moving.moved, page->bytes);
}

static void drop_card_frame(struct pool *pool, struct transfer *transfer) {
  pages_release_frame(&pool->arena.pages, transfer->other.handle, transfer->page->bytes);
  transfer->page = NULL;
}

static void drop_host_frame(struct pool *pool, struct transfer *transfer) {
  (void)frame_give(&pool->arena.pages, &transfer->other, transfer->page->bytes);
  transfer->page = NULL;
}

static bool has_arrived(const struct budget *budget, const struct transfer *transfer,
                        enum direction direction) {
  return !transfer->is_copied || budget->backend->copy_end(budget->device, direction) == STATUS_OK;
}

static struct transfer begin_eviction(struct pool *pool, const struct candidate *going) {
  struct page *page = going->page;
  const struct budget *budget = &pool->budget;
  struct transfer transfer = {.page = page, .is_copied = !going->is_empty};
  if (frame_take(&pool->arena.pages, page->bytes, &transfer.other) != STATUS_OK)
    return (struct transfer){0};
  if (going->is_empty) return transfer;
  if (frame_open_window(budget, &transfer.other, page->bytes) != STATUS_OK ||
      budget->backend->copy_begin(budget->device, TO_HOST, transfer.other.window,
                                  page->mappings->address, page->bytes) != STATUS_OK)
    drop_host_frame(pool, &transfer);
  return transfer;
}

static void end_eviction(struct pool *pool, struct transfer *transfer, bool copied,
                         struct vacancy *vacancy) {
  if (copied && arena_reserve_for_move(&pool->arena) &&
      page_remap(&pool->budget, transfer->page, transfer->other.handle)) {
    commit(pool, transfer, PLACE_HOST);
    release_vacancy(pool, vacancy);
    *vacancy = (struct vacancy){transfer->other.handle, transfer->page};
  } else {
    drop_host_frame(pool, transfer);
  }
}

static void end_fetch(struct pool *pool, struct transfer *transfer) {
  const struct budget *budget = &pool->budget;
  if (!transfer->page) return;
  if (has_arrived(budget, transfer, TO_CARD) && arena_reserve_for_move(&pool->arena)) {
    commit(pool, transfer, PLACE_CARD);
    drop_host_frame(pool, transfer);
  } else {
    page_restore(budget, transfer->page, true);
    drop_card_frame(pool, transfer);
  }
}

/* Ends the one that is under way, as late as it can. */
static void begin_fetch(struct pool *pool, const struct candidate *coming,
                        struct transfer *under_way, struct vacancy *vacancy) {
  struct page *page = coming->page;
  struct budget *budget = &pool->budget;
  const struct backend *backend = budget->backend;
  struct transfer transfer = {.page = page, .is_copied = !coming->is_empty};
  if ((!coming->is_empty && frame_open_window(budget, &page->frame, page->bytes) != STATUS_OK) ||
      !take_card_frame(pool, page, vacancy, &transfer.other.handle))
    return;
  if (!page_remap(budget, page, transfer.other.handle)) {
    drop_card_frame(pool, &transfer);
    return;
  }
  end_fetch(pool, under_way);
  if (coming->is_empty || backend->copy_begin(budget->device, TO_CARD, page->mappings->address,
                                              page->frame.window, page->bytes) == STATUS_OK) {
    *under_way = transfer;
  } else {
    page_restore(budget, page, true);
    drop_card_frame(pool, &transfer);
  }
}

static const struct candidate *next_move(const struct candidate *from, const struct candidate *end,
                                         bool on_host) {
  while (from < end && !(from->moves && from->on_host == on_host)) from++;
  return from < end ? from : NULL;
}

void swap_pages(struct pool *pool, const struct candidate *plan, size_t count, uint64_t room) {
  const struct budget *budget = &pool->budget;
  const struct candidate *end = plan + count;
  const struct candidate *coming = next_move(plan, end, true);
  const struct candidate *going = next_move(plan, end, false);
  struct transfer fetch = {0};
  struct transfer eviction = {0};
  struct vacancy vacancy = {0};
  pool->arena.pages.keeps_frames = true;
  do {
    struct transfer done = eviction;
    bool copied = done.page && has_arrived(budget, &done, TO_HOST);
    eviction = going ? begin_eviction(pool, going) : (struct transfer){0};
    going = eviction.page ? next_move(going + 1, end, false) : NULL;
    const struct page *page = done.page;
    if (page) end_eviction(pool, &done, copied, &vacancy);
    if (page && page->place == PLACE_HOST) room += page->bytes;
    for (; coming && coming->bytes <= room; coming = next_move(coming + 1, end, true)) {
      room -= coming->bytes;
      begin_fetch(pool, coming, &fetch, &vacancy);
    }
  } while (eviction.page);
  end_fetch(pool, &fetch);
  release_vacancy(pool, &vacancy);
}
