/* Moves between the card and in place.
 *
 * Each pass over a page in place adds to its `paid`, and the page comes to the card once that
 * reaches PRICE_OF_A_MOVE. A page that may go away gets there by leaving and coming back, while
 * kernels run. Any other moves during a pause. */
#include "pool/base/array.h"
#include "pool/paging/pager.h"

/* Each attempt that was in vain doubles the price of a move. */
enum { REFUSALS_MAX = 10 };

/* The first wait for a pause lasts up to PAUSE_PATIENCE. After a wait in vain, no pause is tried
 * for PAUSE_INTERVAL plus BACKOFF times that wait. */
#define PAUSE_PATIENCE (1000 * MILLISECOND)
#define PAUSE_INTERVAL (10 * MILLISECOND)
enum { BACKOFF = 4 };

/* A page must not be left unmapped when the device goes on, so that is tried for long. */
enum { RESTORE_TRIES = 10000 };

static bool is_settled(const struct movable *page) {
  return page->state == PAGE_MAPPED && !page->holds && !movable_is_fixed(page);
}

static bool is_in_place(const struct movable *page) {
  return is_settled(page) && !movable_is_on_card(page);
}

static bool has_paid(const struct movable *page) {
  return is_in_place(page) && !page->prefers_host &&
         page->paid >= (uint32_t)PRICE_OF_A_MOVE << page->refusals;
}

/* Until it arrives on the card, the attempt counts as one in vain. */
static void spend(struct movable *page) {
  page->paid = 0;
  if (page->refusals < REFUSALS_MAX) page->refusals++;
}

static uint64_t free_bytes(const struct pager *pager) {
  int64_t room = pager_room(pager);
  return pager_spare_bytes(pager) + (room > 0 ? (uint64_t)room : 0);
}

static int by_distance(const void *a, const void *b) {
  const struct hold *holds[] = {a, b};
  return (holds[0]->distance < holds[1]->distance) - (holds[0]->distance > holds[1]->distance);
}

/* Fills an empty reach with pages of the card, up to these bytes, and returns their bytes. They are
 * the plan's choice, or have lain unused since that call. */
static uint64_t choose_lowered(struct pager *pager, struct reach *moves, uint64_t bytes,
                               uint64_t unused_since) {
  /* Host pages that only cover a stranded cache take no other page's room. */
  if (!pager->budget->settings.spill) return 0;
  PAGER_EACH (page, pager)
    if (is_settled(page) && movable_is_on_card(page) && !movable_may_go_away(pager, page) &&
        (page->prefers_host || page->last < unused_since))
      (void)reach_add_page(pager, moves, page);
  for (struct hold *hold = moves->holds; hold < moves->holds + moves->hold_count; hold++)
    hold->distance = hold->page->prefers_host ? NEVER : log_distance(&pager->log, hold->page);
  if (moves->hold_count) qsort(moves->holds, moves->hold_count, sizeof *moves->holds, by_distance);
  uint64_t allowed = minus(plus(gauge_read(&pager->budget->spill_ceiling), TRANSIT),
                           gauge_read(&pager->budget->spilled));
  uint64_t chosen = 0;
  size_t count = 0;
  for (; count < moves->hold_count; count++) {
    const struct movable *page = moves->holds[count].page;
    if (chosen >= bytes && !(page->prefers_host && pager_unmaps(pager))) break;
    if (chosen + movable_bytes(page) > allowed) break;
    chosen += movable_bytes(page);
  }
  moves->hold_count = count;
  return chosen;
}

static bool begin_pause(struct pager *pager) {
  const struct budget *budget = pager->budget;
  uint64_t start = budget_now(budget);
  if (start < pager->pause_not_before) return false;
  uint64_t patience =
      lesser(PAUSE_PATIENCE << pager->pauses_missed, budget->settings.drain_timeout);
  pager_unlock(pager);
  int status = budget->backend->pause(budget->device, start + patience);
  pager_lock(pager);
  uint64_t now = budget_now(budget);
  if (status == STATUS_OK) return true;
  pager->pause_not_before = now + PAUSE_INTERVAL + BACKOFF * (now - start);
  if (now - start >= PAUSE_PATIENCE && pager->pauses_missed < BACKOFF) pager->pauses_missed++;
  return false;
}

/* Each of the pages changes its place, if it is still where it was chosen. Ends the reach. */
static void move_in_a_pause(struct pager *pager, struct reach *moves) {
  const struct budget *budget = pager->budget;
  if (!moves->hold_count || !begin_pause(pager)) {
    reach_end(pager, moves);
    return;
  }
  uint64_t start = budget_now(budget);
  uint64_t moved = gauge_read(&pager->moved);
  moves->is_in_pause = true;
  for (size_t i = 0; i < moves->hold_count; i++) {
    struct movable *page = hold_page(&moves->holds[i]);
    if (!page || !is_settled(page)) continue;
    page->insists = page->is_unsearched = true;
    page->overflows = movable_is_on_card(page);
    movable_set_state(pager, page, PAGE_CLEARED);
  }
  const char *failed = NULL;
  int status = STATUS_OK;
  for (int tries = 0; (status = pager_obtain(pager, moves, &failed)) != STATUS_OK &&
                      status != STATUS_FULL && tries < RESTORE_TRIES;
       tries++) {
    for (size_t i = 0; i < moves->hold_count; i++) movable_want(pager, &moves->holds[i], false);
    pager_unlock(pager);
    budget->backend->sleep(budget->device, MILLISECOND);
    pager_lock(pager);
  }
  reach_end(pager, moves);
  uint64_t end = budget_now(budget);
  gauge_add(&pager->paused_ns, end - start);
  moved = gauge_read(&pager->moved) - moved;
  pager_unlock(pager);
  budget->backend->resume(budget->device);
  if (status != STATUS_OK) budget->backend->paging_failed(budget->device, failed, status);
  budget->backend->moved(budget->device, start, end, moved);
  pager_lock(pager);
}

void pager_lower(struct pager *pager, uint64_t bytes) {
  struct reach moves;
  reach_begin(pager, &moves, WORK_QUERY);
  (void)choose_lowered(pager, &moves, bytes, NEVER);
  move_in_a_pause(pager, &moves);
  pager_unlock(pager);
  (void)pager_release_frames(pager, 0);
  pager_lock(pager);
}

/* One pause serves the pages whose `paid` has reached the price, and then any with some `paid`. */
static void lift_in_a_pause(struct pager *pager, uint64_t unused_since) {
  uint64_t wanted = 0;
  PAGER_EACH (page, pager)
    if (is_in_place(page) && !page->prefers_host && page->paid && !movable_may_go_away(pager, page))
      wanted += movable_bytes(page);
  uint64_t room = free_bytes(pager);
  struct reach moves;
  reach_begin(pager, &moves, WORK_QUERY);
  room +=
      choose_lowered(pager, &moves, minus(wanted, room), pager_unmaps(pager) ? 0 : unused_since);
  PAGER_EACH (page, pager)
    if (is_settled(page) && movable_is_on_card(page) && movable_may_go_away(pager, page))
      room += movable_bytes(page);
  for (int round = 0; round < 2; round++)
    PAGER_EACH (page, pager) {
      bool is_due = round ? is_in_place(page) && !page->prefers_host && page->paid : has_paid(page);
      if (!is_due || movable_may_go_away(pager, page)) continue;
      bool fits = movable_bytes(page) <= room && reach_add_page(pager, &moves, page);
      if (fits) room -= movable_bytes(page);
      if (fits || !round) spend(page);
    }
  move_in_a_pause(pager, &moves);
}

static void pay(const struct pager *pager, const struct hold *hold, struct movable *page) {
  /* With no stretch to follow, the plan's choice no longer holds. */
  if ((uint16_t)pager->log.misses == UINT16_MAX) page->prefers_host = false;
  if (page->prefers_host) return;
  if (!page->paid) page->paying_since = pager->log.now - 1;
  uint64_t passes = greater(hold->passes * hold->bytes / movable_bytes(page), page->is_guessed);
  page->paid = (uint32_t)lesser(page->paid + passes, UINT32_MAX / 2);
}

void pager_lift(struct pager *pager, struct reach *reach) {
  uint64_t card_bytes = 0;
  bool is_due = false;
  for (size_t i = 0; i < reach->hold_count; i++) {
    struct movable *page = hold_page(&reach->holds[i]);
    if (page && is_in_place(page) && reach->track) pay(pager, &reach->holds[i], page);
    if (page && !is_in_place(page) && !page->prefers_host) card_bytes += movable_bytes(page);
    is_due |= page && has_paid(page);
  }
  if (!is_due && !pager->must_lower) return;
  uint64_t total = 0;
  uint64_t room = minus(pager_capacity(pager, &total), card_bytes);
  uint64_t unused_since = pager->must_lower ? 0 : NEVER;
  pager->must_lower = false;
  for (size_t i = 0; i < reach->hold_count; i++) {
    struct movable *page = hold_page(&reach->holds[i]);
    if (!page || !has_paid(page)) continue;
    pager->is_unsettled = true;
    bool fits = movable_bytes(page) <= room;
    if (fits) room -= movable_bytes(page);
    if (fits && !movable_may_go_away(pager, page)) {
      unused_since = lesser(unused_since, page->paying_since);
      continue;
    }
    spend(page);
    if (fits && movable_send(pager, page)) page->insists = true;
  }
  if (unused_since != NEVER && budget_now(pager->budget) >= pager->pause_not_before)
    lift_in_a_pause(pager, unused_since);
}

static int check_arrival(const struct pager *pager, const struct reach *reach) {
  uint64_t bytes = 0;
  uint64_t total = 0;
  bool are_all_there = true;
  for (size_t i = 0; i < reach->hold_count; i++) {
    const struct movable *page = hold_page(&reach->holds[i]);
    if (!page) return STATUS_BUSY;
    if (movable_is_fixed(page) && !movable_is_on_card(page)) return STATUS_FULL;
    are_all_there &= movable_is_on_card(page);
    bytes += movable_is_fixed(page) ? 0 : movable_bytes(page);
  }
  if (are_all_there) return STATUS_OK;
  return bytes > pager_capacity(pager, &total) ? STATUS_FULL : STATUS_BUSY;
}

int pager_fetch(struct pager *pager, struct reach *reach) {
  for (struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    struct movable *page = hold->page;
    page->prefers_host = false;
    page->paid = is_in_place(page) ? PRICE_OF_A_MOVE : 0;
    /* Any other page may make way, so those that are there already are held at once. */
    page->paying_since = pager->log.now + 1;
    hold->is_held = page->state == PAGE_MAPPED && movable_is_on_card(page);
    page->holds += hold->is_held;
    page->refusals = 0;
    page->last = greater(page->last, pager->log.now);
    page->touch = 0;
    movable_refile(pager, page);
  }
  pager_lift(pager, reach);
  const char *failed = NULL;
  int status = pager_obtain(pager, reach, &failed);
  pager->is_unsettled = true;
  return status == STATUS_OK ? check_arrival(pager, reach) : status;
}
