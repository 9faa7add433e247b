/* Falling asleep. The mover does the work, as it does for a call that lacks room: this file chooses
 * the pages, and makes their buffers while the mover copies those before them. */
#include "pool/base/array.h"
#include "pool/paging/pager.h"

/* The most bytes that leave at a time, which bounds the wait of a call that comes meanwhile. */
#define LEAVING_MAX GIB
/* The most bytes put in place in one pause, since a pause holds the program's calls back. */
#define LOWERED_MAX (256 * MIB)
#define STUCK_AFTER (2000 * MILLISECOND)

static int by_distance(const void *a, const void *b) {
  const struct hold *holds[] = {a, b};
  if (holds[0]->distance != holds[1]->distance)
    return holds[0]->distance < holds[1]->distance ? -1 : 1;
  return (holds[0]->serial > holds[1]->serial) - (holds[0]->serial < holds[1]->serial);
}

void sleep_list(struct pager *pager, uint64_t (*distance)(const struct pager *, struct movable *)) {
  struct sleep *sleep = &pager->sleep;
  sleep->count = sleep->at = 0;
  PAGER_EACH (page, pager) {
    struct hold hold = {.page = page, .serial = page->serial, .distance = distance(pager, page)};
    if (hold.distance != NEVER &&
        array_reserve(&sleep->queue, sleep->count, &sleep->capacity, sizeof hold))
      sleep->queue[sleep->count++] = hold;
  }
  if (sleep->count) qsort(sleep->queue, sleep->count, sizeof *sleep->queue, by_distance);
}

uint64_t pager_can_give(const struct pager *pager, bool may_pause, uint64_t *with_data) {
  uint64_t bytes = pager_spare_bytes(pager);
  *with_data = 0;
  PAGER_EACH (page, pager) {
    if (!movable_is_on_card(page) || movable_is_fixed(page)) continue;
    if (movable_may_go_away(pager, page))
      *(page->has_data ? with_data : &bytes) += movable_bytes(page);
    else if (may_pause)
      *with_data += movable_bytes(page);
  }
  return bytes;
}

/* Those whose host copies are likely to be current go first, and then the last to be needed. */
static uint64_t turn_to_leave(const struct pager *pager, struct movable *page) {
  if (!movable_is_on_card(page) || !page->has_data || !movable_may_go_away(pager, page))
    return NEVER;
  bool is_unchanged = page->is_hashed && page->changes <= 0;
  return (is_unchanged ? FAR : 2 * FAR) - lesser(log_distance(&pager->log, page), FAR - 1);
}

static void list_departures(struct pager *pager) {
  pager->sleep.held_at_listing = gauge_read(&pager->budget->held);
  sleep_list(pager, turn_to_leave);
}

void pager_begin_sleep(struct pager *pager, uint64_t goal) {
  struct sleep *sleep = &pager->sleep;
  if (sleep->state == WAKING || sleep->is_seeking) return;
  if (sleep->state == AWAKE) sleep->held_before = gauge_read(&pager->budget->held);
  sleep->state = FALLING_ASLEEP;
  sleep->goal = goal;
  sleep->least_held = UINT64_MAX;
  sleep->host_is_full = false;
  pager_note_shortage(pager);
  list_departures(pager);
}

/* Until the page is saved, the buffer counts as an old copy, and so goes if the page stays. */
static bool give_buffer(struct pager *pager, struct movable *page) {
  if (page->buffer) return true;
  if (!(page->buffer = buffers_take(&pager->buffers, movable_bytes(page)))) return false;
  page->arrived_at = budget_time(pager->budget);
  list_append(&pager->copied, &page->copied);
  return true;
}

/* Returns the length of the buffer that the next page lacks, or 0. */
static uint64_t send_pages(struct pager *pager) {
  struct sleep *sleep = &pager->sleep;
  for (; sleep->at < sleep->count && pager->leaving_bytes < LEAVING_MAX &&
         gauge_read(&pager->budget->held) > sleep->goal + pager_bytes_to_come(pager);
       sleep->at++) {
    struct movable *page = hold_page(&sleep->queue[sleep->at]);
    if (!page || page->state != PAGE_MAPPED || turn_to_leave(pager, page) == NEVER) continue;
    page->prefers_host = false;
    if (give_buffer(pager, page))
      page->is_forced = movable_send(pager, page);
    else if (!sleep->host_is_full)
      return movable_bytes(page);
  }
  return 0;
}

/* Puts some of the pages in place that must stay mapped. False if that gained nothing. */
static bool lower_pages(struct pager *pager, uint64_t excess) {
  struct budget *budget = pager->budget;
  uint64_t held = gauge_read(&budget->held);
  pager_unlock(pager);
  uint64_t host_room = minus(budget_spill_room(budget), PAGE_BYTES_MAX);
  pager_lock(pager);
  pager->sleep.host_is_full |= !host_room;
  if (host_room && pager->sleep.state == FALLING_ASLEEP)
    pager_lower(pager, lesser(lesser(excess, LOWERED_MAX), host_room));
  return gauge_read(&budget->held) < held;
}

static bool has_frames(const struct pager *pager) {
  PAGER_EACH (page, pager)
    if (movable_is_on_card(page)) return true;
  return false;
}

static enum sleep_result take_a_step(struct pager *pager, bool may_pause) {
  struct sleep *sleep = &pager->sleep;
  uint64_t now = budget_now(pager->budget);
  uint64_t held = gauge_read(&pager->budget->held);
  if (held <= sleep->goal) return SLEEP_DONE;
  if (held < sleep->least_held) sleep->least_held_at = now;
  sleep->least_held = lesser(held, sleep->least_held);
  if (now - sleep->least_held_at > STUCK_AFTER) return SLEEP_STUCK;

  uint64_t lacking = send_pages(pager);
  if (lacking || pager_bytes_to_come(pager)) {
    pager_unlock(pager);
    pager_call_mover(pager);
    pager_lock(pager);
    if (!lacking) return SLEEP_GOES_ON;
    sleep->host_is_full = buffers_grow(&pager->buffers, lacking) != STATUS_OK;
    sleep->least_held_at = budget_now(pager->budget);
    return SLEEP_GOES_ON;
  }
  /* Some pages may have been on their way in when their turn came. */
  if (held < sleep->held_at_listing || pager_first(pager, PAGE_LOADING)) {
    list_departures(pager);
    return SLEEP_GOES_ON;
  }
  if (!has_frames(pager)) return SLEEP_DONE;
  if (may_pause && !sleep->host_is_full && lower_pages(pager, held - sleep->goal))
    return SLEEP_GOES_ON;
  return sleep->host_is_full ? SLEEP_HOST_FULL : SLEEP_STUCK;
}

enum sleep_result pager_continue_sleep(struct pager *pager, bool may_pause) {
  struct sleep *sleep = &pager->sleep;
  enum sleep_result result =
      sleep->state == FALLING_ASLEEP ? take_a_step(pager, may_pause) : SLEEP_WOKEN;
  if (sleep->state != FALLING_ASLEEP) return SLEEP_WOKEN;
  if (result == SLEEP_GOES_ON) return result;
  bool has_given = gauge_read(&pager->budget->held) < sleep->held_before;
  sleep->state = has_given ? ASLEEP : AWAKE;
  return result;
}
