/* A call waits here for its pages. If the plan has not made room for them, others are sent off. */
#include "pool/paging/pager.h"

#include <stdlib.h>

/* A stream that has stood still for STALLED_AFTER is not counted on for frames. One that has for
 * PATIENCE may be waiting for this very thread, and the call gets its pages in place. */
#define STALLED_AFTER (250 * MILLISECOND)
#define PATIENCE (5000 * MILLISECOND)
/* For the mover's own copies and kernels, however short the program has set its waits. */
#define PATIENCE_WITH_THE_MOVER (10000 * MILLISECOND)
#define LOOK_INTERVAL (2 * MILLISECOND)
/* The request that room was made for has this long to take it. */
#define ROOM_IS_KEPT (200 * MILLISECOND)

enum { CALLS_BETWEEN_LOOKS = 16 };

int64_t pager_room(const struct pager *pager) {
  const struct budget *budget = pager->budget;
  if (pager->sleep.state == FALLING_ASLEEP)
    return (int64_t)pager->sleep.goal - (int64_t)gauge_read(&budget->held);
  uint64_t now = budget_now(budget);
  uint64_t room = now < pager->full_until ? 0 : budget_sampled_room(budget);
  return (int64_t)room - (int64_t)(now < pager->owed_until ? pager->owed : 0);
}

uint64_t pager_capacity(const struct pager *pager, uint64_t *total) {
  uint64_t bytes =
      pager_spare_bytes(pager) + budget_sampled_room(pager->budget) + pager->sleep.expected;
  *total = 0;
  PAGER_EACH (page, pager) {
    if (movable_is_fixed(page)) continue;
    *total += movable_bytes(page);
    if (movable_is_on_card(page)) bytes += movable_bytes(page);
  }
  return bytes;
}

static uint64_t patience(const struct pager *pager) {
  return lesser(PATIENCE, pager->budget->settings.drain_timeout);
}

/* Of the frames that are to come free, those whose pages wait for a stream that has stood still
 * since that time. */
static uint64_t stalled_bytes(const struct pager *pager, uint64_t since) {
  const struct track *track = pager->tracks.all;
  while (track && !track_is_stalled(track, since)) track = track->next;
  uint64_t bytes = 0;
  if (!track) return 0;
  PAGER_EACH (page, pager)
    if (page->state <= PAGE_GOING && page->sum && page->sum != &pager->wanted_bytes &&
        uses_are_stalled(&page->uses, since))
      bytes += movable_bytes(page);
  return bytes;
}

/* Forecasts lapse, and so do escapes. */
static void refresh(struct pager *pager) {
  if (pager->log.now < pager->refreshed_at + 64 + pager->page_count / 8) return;
  pager->refreshed_at = pager->log.now;
  PAGER_EACH (page, pager) {
    if (!log_foresees(&pager->log, page)) page->next = NEVER;
    movable_refile(pager, page);
  }
}

static struct movable *next_victim(const struct pager *pager) {
  struct movable *oldest = heap_page(&pager->oldest, 0);
  struct movable *furthest = heap_page(&pager->furthest, 0);
  if (!oldest || !furthest) return oldest ? oldest : furthest;
  return log_distance(&pager->log, oldest) >= log_distance(&pager->log, furthest) ? oldest
                                                                                  : furthest;
}

/* Sends pages off until the frames to come will do. Returns the bytes that are still lacking. */
static uint64_t make_room(struct pager *pager) {
  uint64_t now = budget_now(pager->budget);
  uint64_t stalled_since = minus(now, lesser(STALLED_AFTER, patience(pager)));
  int64_t lack = (int64_t)(pager->wanted_bytes + stalled_bytes(pager, stalled_since)) -
                 (int64_t)pager_bytes_to_come(pager) - pager_room(pager);
  lack -= (int64_t)pager->sleep.expected;
  if (lack <= 0) return 0;
  pager_note_shortage(pager);
  refresh(pager);
  pager->is_unsettled = true;
  /* More go than are needed now, so that the bus has work while the next calls run. */
  int64_t ahead = pager->wanted_bytes ? (int64_t)pager_least_slack(pager) : 0;
  for (struct movable *page = NULL;
       lack + ahead > 0 && now >= pager->saves_not_before && (page = next_victim(pager));) {
    if (!movable_send(pager, page)) {
      movable_refile(pager, page);
      continue;
    }
    page->is_forced = true;
    if (!uses_are_stalled(&page->uses, stalled_since)) lack -= (int64_t)movable_bytes(page);
  }
  return lack > 0 ? (uint64_t)lack : 0;
}

void pager_anticipate(struct pager *pager) {
  const struct log *log = &pager->log;
  if (log->now % CALLS_BETWEEN_LOOKS || log->scale <= SAME_SCALE + SAME_SCALE / 32) return;
  struct growth_ahead growth = log_growth(log, NEVER);
  if (log->now > pager->anticipated_until) pager->anticipated = 0;
  pager->anticipated_until = growth.call;
  int64_t lack = (int64_t)(growth.bytes + pager_least_slack(pager)) - pager_room(pager) -
                 (int64_t)pager_bytes_to_come(pager);
  /* The plan sees to the growth that it expects. */
  uint64_t unplanned = growth.bytes - growth.bytes * SAME_SCALE / log->scale;
  for (struct movable *page = NULL; lack > 0 && pager->anticipated < unplanned &&
                                    (page = heap_page(&pager->furthest, 0)) &&
                                    page->next > growth.call && movable_send(pager, page);) {
    lack -= (int64_t)movable_bytes(page);
    pager->anticipated += movable_bytes(page);
  }
}

/* Frames that cannot be had now, but may be before long. A pause cannot wait for any, since the
 * calls that hold pages are waiting at the gate. */
static uint64_t later_bytes(const struct pager *pager, const struct reach *reach) {
  uint64_t now = budget_now(pager->budget);
  if (!pager_unmaps(pager) || reach->is_in_pause || now < pager->saves_not_before) return 0;
  uint64_t bytes = stalled_bytes(pager, minus(now, lesser(STALLED_AFTER, patience(pager))));
  PAGER_EACH (page, pager)
    if (movable_is_on_card(page) && movable_may_go_away(pager, page) &&
        (page->holds || (page->state >= PAGE_LOADING && !page->wants && !page->error)))
      bytes += movable_bytes(page);
  for (size_t i = 0; i < reach->hold_count; i++) {
    const struct movable *page = hold_page(&reach->holds[i]);
    if (page && reach->holds[i].is_held && movable_is_on_card(page) &&
        movable_may_go_away(pager, page))
      bytes -= movable_bytes(page);
  }
  return minus(bytes, stalled_bytes(pager, minus(now, patience(pager))));
}

static int by_passes(const void *a, const void *b) {
  const struct hold *holds[] = {a, b};
  if (holds[0]->passes != holds[1]->passes) return holds[0]->passes < holds[1]->passes ? -1 : 1;
  return (holds[0]->serial < holds[1]->serial) - (holds[0]->serial > holds[1]->serial);
}

/* Has the call's least used pages come back in place, until that saves these bytes of the card. */
static void overflow(struct pager *pager, struct reach *reach, uint64_t bytes) {
  if (bytes) qsort(reach->holds, reach->hold_count, sizeof *reach->holds, by_passes);
  for (size_t i = 0; bytes && i < reach->hold_count; i++) {
    struct movable *page = hold_page(&reach->holds[i]);
    if (!page || !reach->holds[i].is_wanted || page->sum != &pager->wanted_bytes) continue;
    page->overflows = true;
    movable_refile(pager, page);
    bytes = minus(bytes, movable_bytes(page));
  }
}

static bool is_ready(const struct movable *page) {
  return page->state == PAGE_MAPPED || (movable_is_mapped(page) && !page->insists);
}

/* Holds the pages that are mapped, and wants the rest. Returns how many those are. */
static size_t take_hold(struct pager *pager, struct reach *reach, const struct movable **failed) {
  size_t missing = 0;
  for (struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    struct movable *page = hold_page(hold);
    if (!page || hold->is_held) continue;
    if (!is_ready(page)) {
      if (!hold->is_wanted && !page->wants) page->error = STATUS_OK;
      movable_want(pager, hold, true);
      if (page->error) *failed = page;
      missing++;
      continue;
    }
    hold->is_held = true;
    page->holds++;
    if (reach->kind != WORK_QUERY || page->live) movable_fill(pager, page);
    movable_want(pager, hold, false);
    if (page->state != PAGE_MAPPED)
      movable_set_state(pager, page, PAGE_MAPPED);
    else if (page->heap)
      movable_refile(pager, page);
  }
  return missing;
}

static void wait_for_a_change(struct pager *pager, struct track *own) {
  const struct budget *budget = pager->budget;
  unsigned seen = pager->changes;
  pager->needs_seal = false;
  pager_unlock(pager);
  tracks_seal(&pager->tracks, own);
  pager_call_mover(pager);
  (void)budget->backend->wait_while(&pager->changes, seen, budget_now(budget) + LOOK_INTERVAL);
  pager_lock(pager);
}

/* Two calls that each held a part of the card and waited for the rest would both run in place. So
 * one that needs much lets those before it finish. */
static void await_turn(struct pager *pager, struct reach *reach, uint64_t bytes) {
  uint64_t deadline = budget_now(pager->budget) + patience(pager);
  uint64_t total = 0;
  while (reach->track && pager->waiting_bytes &&
         pager->waiting_bytes + bytes > pager_capacity(pager, &total) &&
         budget_now(pager->budget) < deadline)
    wait_for_a_change(pager, reach->track);
}

static void stop_insisting(struct pager *pager, const struct reach *reach) {
  for (size_t i = 0; i < reach->hold_count; i++) {
    struct movable *page = hold_page(&reach->holds[i]);
    if (page && movable_is_mapped(page)) movable_set_state(pager, page, PAGE_MAPPED);
  }
}

static int await_pages(struct pager *pager, struct reach *reach, const char **failed) {
  const struct budget *budget = pager->budget;
  uint64_t progress = 0;
  uint64_t progress_at = 0;
  const struct movable *broken = NULL;
  for (size_t missing = 0; (missing = take_hold(pager, reach, &broken));) {
    if (broken) {
      *failed = broken->failure;
      return broken->error;
    }
    uint64_t now = budget_now(budget);
    uint64_t seen = (reach->track ? gauge_read(&reach->track->fences.retired) : 0) - missing;
    if (seen != progress || !progress_at) progress_at = now;
    progress = seen;
    *failed = "bring a page back in time";
    if (now - progress_at > patience(pager) + PATIENCE_WITH_THE_MOVER) return STATUS_FULL;
    if (pager->wanted_bytes) pager_seek_room(pager);
    uint64_t lack = make_room(pager);
    if (lack) overflow(pager, reach, minus(lack, later_bytes(pager, reach)));
    if (now - progress_at > greater(patience(pager), STALLED_AFTER)) {
      overflow(pager, reach, UINT64_MAX);
      stop_insisting(pager, reach);
    }
    wait_for_a_change(pager, reach->track);
  }
  return STATUS_OK;
}

int pager_obtain(struct pager *pager, struct reach *reach, const char **failed) {
  const struct movable *broken = NULL;
  uint64_t bytes = 0;
  bool is_whole = true;
  for (size_t i = 0; pager->is_short && i < reach->hold_count; i++) {
    const struct movable *page = hold_page(&reach->holds[i]);
    is_whole &= !page || is_ready(page);
    bytes += page ? movable_bytes(page) : 0;
  }
  if (is_whole && !take_hold(pager, reach, &broken)) return STATUS_OK;

  pager->waiters++;
  await_turn(pager, reach, bytes);
  pager->waiting_bytes += bytes;
  (void)take_hold(pager, reach, &broken);
  struct timing *stall = NULL;
  if (reach->track) {
    pager_unlock(pager);
    pager_call_mover(pager);
    stall = timing_start(pager, timing_new(TIMED_STALL), reach->track->fences.queue);
    pager_lock(pager);
  }
  int status = await_pages(pager, reach, failed);
  pager->waiting_bytes -= bytes;
  pager->waiters--;
  pager_tell_waiters(pager);
  pager_unlock(pager);
  timing_stop(pager, stall);
  pager_lock(pager);
  return status;
}

bool pager_evict(struct pager *pager, uint64_t room) {
  struct budget *budget = pager->budget;
  uint64_t returned = gauge_read(&budget->returned);
  uint64_t progress = returned;
  uint64_t progress_at = budget_now(budget);
  pager->evicted_at = pager->log.now;
  pager->waiters++;
  for (bool is_done = false; !is_done;) {
    uint64_t now = budget_now(budget);
    pager->owed = greater(room, now < pager->owed_until ? pager->owed : 0);
    pager->owed_until = now + ROOM_IS_KEPT;
    if (gauge_read(&budget->returned) != progress) progress_at = now;
    progress = gauge_read(&budget->returned);
    uint64_t lack = make_room(pager);
    uint64_t missing = minus(room, budget_sampled_room(budget));
    bool is_stuck = lack >= missing && !later_bytes(pager, &(struct reach){0});
    if (is_stuck && missing) pager_lower(pager, missing);
    is_done = !missing || is_stuck || now - progress_at > greater(patience(pager), STALLED_AFTER);
    if (!is_done) wait_for_a_change(pager, NULL);
  }
  pager->waiters--;
  pager->owed_until = budget_now(budget) + ROOM_IS_KEPT;
  return gauge_read(&budget->returned) != returned;
}

void pager_end_eviction(struct pager *pager) {
  pager_lock(pager);
  pager->owed_until = 0;
  pager_unlock(pager);
}
