/* Waking: the mover brings the pages that are away back as fast as room appears, while other
 * processes make that room. A pool that is merely short of room does the same once one is idle. */
#include "pool/paging/pager.h"

/* The intervals between two calls of seek_room: while the pool wakes, and while it is only short of
 * room. */
#define LOOK_WHILE_WAKING (500 * MICROSECOND)
#define LOOK_FOR_THE_IDLE (20 * MILLISECOND)

/* An empty page will need a frame again if the last period used it. */
static bool needs_a_frame(const struct pager *pager, const struct movable *page) {
  return page->wants || page->has_data ||
         (page->last && page->last + pager->log.period >= pager->log.now);
}

/* The new frames that it would take to have every page in use on the card. */
static uint64_t bytes_needed(const struct pager *pager) {
  const struct budget *budget = pager->budget;
  uint64_t lacking = 0;
  uint64_t unused = pager_spare_bytes(pager);
  PAGER_EACH (page, pager) {
    if (movable_is_fixed(page) && !page->wants) continue;
    if (movable_is_on_card(page) != needs_a_frame(pager, page))
      *(movable_is_on_card(page) ? &unused : &lacking) += movable_bytes(page);
  }
  uint64_t taken = gauge_read(&budget->held) + gauge_read(&budget->forwarded);
  return lesser(minus(lacking, unused), minus(budget_capacity(budget), taken));
}

/* With less than its slack to spare, the plan would keep some pages moving. */
static uint64_t with_headroom(const struct pager *pager, uint64_t bytes) {
  return bytes ? bytes + budget_headroom(pager->budget, EFFORT_PLAIN) + pager_least_slack(pager)
               : 0;
}

static void seek(struct pager *pager, uint64_t bytes) {
  const struct budget *budget = pager->budget;
  struct sleep *sleep = &pager->sleep;
  if (!budget->backend->seek_room) return;
  sleep->is_seeking = true;
  pager_unlock(pager);
  uint64_t expected = budget->backend->seek_room(budget->device, with_headroom(pager, bytes));
  pager_lock(pager);
  sleep->is_seeking = false;
  /* The card's refusal is out of date, and so is the plan. */
  if (expected || sleep->expected) pager->full_until = 0;
  if (!expected != !sleep->expected) pager->planned_at = 0;
  if (!expected && sleep->expected) pager_tell_waiters(pager);
  sleep->expected = expected;
  sleep->next_look = budget_now(budget) + LOOK_WHILE_WAKING;
}

/* In the order of the forecast, and then the most recently used first. */
static uint64_t turn_to_return(const struct pager *pager, struct movable *page) {
  if (movable_is_mapped(page) || !page->has_data) return NEVER;
  return (log_foresees(&pager->log, page) ? 0 : FAR) + log_distance(&pager->log, page);
}

static void begin_waking(struct pager *pager) {
  sleep_list(pager, turn_to_return);
  pager->sleep.state = WAKING;
  pager->full_until = 0;
  pager_tell_waiters(pager);
  pager_unlock(pager);
  pager_call_mover(pager);
  pager_lock(pager);
}

static void end_sleep(struct pager *pager, bool may_wait) {
  const struct budget *budget = pager->budget;
  struct sleep *sleep = &pager->sleep;
  sleep->state = ASLEEP;
  PAGER_EACH (page, pager)
    if (page->is_forced && movable_is_mapped(page)) movable_set_state(pager, page, PAGE_MAPPED);
  sleep->share = gauge_read(&budget->held);
  /* A job that is larger than the card waits only for what it has given. */
  uint64_t given =
      lesser(bytes_needed(pager), minus(sleep->held_before, gauge_read(&budget->held)));
  if (may_wait && given && budget->backend->wait_for_room) {
    sleep->is_seeking = true;
    pager_unlock(pager);
    budget->backend->wait_for_room(budget->device, given);
    pager_lock(pager);
    sleep->is_seeking = false;
  }
  seek(pager, bytes_needed(pager));
  begin_waking(pager);
}

/* The loop needs no deadline, since the thread that is seeking room has one. */
void pager_wake(struct pager *pager) {
  struct sleep *sleep = &pager->sleep;
  const struct budget *budget = pager->budget;
  while (sleep_has_begun(sleep) && sleep->is_seeking) {
    unsigned seen = pager->changes;
    pager->waiters++;
    pager_unlock(pager);
    (void)budget->backend->wait_while(&pager->changes, seen,
                                      budget_now(budget) + LOOK_FOR_THE_IDLE);
    pager_lock(pager);
    pager->waiters--;
  }
  if (sleep_has_begun(sleep)) end_sleep(pager, true);
}

void pager_seek_room(struct pager *pager) {
  struct sleep *sleep = &pager->sleep;
  struct budget *budget = pager->budget;
  if (sleep->is_seeking || !budget->settings.fits) return;
  if (sleep_has_begun(sleep)) end_sleep(pager, false);
  if (sleep->state != AWAKE || budget_now(budget) < sleep->next_look) return;
  uint64_t bytes = bytes_needed(pager);
  if (bytes > minus(gauge_read(&budget->room), budget_headroom(budget, EFFORT_PLAIN)))
    seek(pager, bytes);
  if (sleep->expected)
    begin_waking(pager);
  else if (pager_room(pager) <= (int64_t)bytes)
    sleep->next_look = budget_now(budget) + LOOK_FOR_THE_IDLE;
}

/* It may still be on its way out. */
static struct movable *first_in_queue(struct pager *pager) {
  struct sleep *sleep = &pager->sleep;
  for (; sleep->state == WAKING && sleep->at < sleep->count; sleep->at++) {
    struct movable *page = hold_page(&sleep->queue[sleep->at]);
    if (page && !movable_is_mapped(page) && page->state <= PAGE_AWAY && page->has_data &&
        !page->error && movable_destination(page) == PLACE_CARD)
      return page;
  }
  return NULL;
}

struct movable *pager_next_to_wake(struct pager *pager) {
  struct movable *page = first_in_queue(pager);
  return page && page->state == PAGE_AWAY && !page->wants ? page : NULL;
}

static bool can_go_on(struct pager *pager) {
  const struct movable *page = first_in_queue(pager);
  int64_t spare = (int64_t)pager_spare_bytes(pager);
  return page &&
         (page->state != PAGE_AWAY || pager_room(pager) + spare >= (int64_t)movable_bytes(page));
}

void pager_continue_waking(struct pager *pager) {
  struct sleep *sleep = &pager->sleep;
  if (sleep->state != WAKING || sleep->is_seeking || budget_now(pager->budget) < sleep->next_look)
    return;
  /* An ask that is open is seen to its end, since the plan needs the slack too. */
  seek(pager, greater(bytes_needed(pager), sleep->expected ? SLOT_BYTES : 0));
  if (sleep->expected || can_go_on(pager)) return;
  seek(pager, 0);
  sleep->state = AWAKE;
  sleep->next_look = 0;
}

/* A pool that pages gives frames back all the time, to make others of another length. It may take
 * those again, but not what it has given up for good. */
uint64_t pager_promised_room(struct pager *pager, uint64_t bytes) {
  const struct budget *budget = pager->budget;
  struct sleep *sleep = &pager->sleep;
  if (!budget->backend->promised_room) return 0;
  pager_unlock(pager);
  uint64_t promised = budget->backend->promised_room(budget->device);
  pager_lock(pager);
  uint64_t held = gauge_read(&budget->held);
  sleep->share =
      promised ? lesser(sleep->share, held + 2 * pager_least_slack(pager)) : held + bytes;
  return held + bytes > sleep->share ? promised : 0;
}
