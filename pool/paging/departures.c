/* The mover's first half: from a page that is mapped to one whose contents are on the host.
 *
 * A page is unmapped before it is hashed or copied, through its frame's window. So nothing can
 * change it unseen, and a use that nobody foresaw is a fault and never a wrong result. Whatever
 * fails, the page comes back to its frame. */
#include "pool/paging/mover.h"

/* A grant waits for the copies to the host, so those go in batches with the grants in between. */
#define SAVE_BATCH (80 * MIB)
/* Each round of our kernels holds the program's up for a moment. */
#define SEARCH_INTERVAL (300 * MICROSECOND)
/* After the host has refused a page, no other is sent for so long. */
#define SAVE_RETRY (100 * MILLISECOND)
/* Copies of pages that are back on the card are kept while the pool's host memory is under 1.25
 * times the most bytes that had no room, plus this. */
#define COPIES_KEPT (256 * MIB)

/* Whether the page should still leave: it must, or its frame would serve a page that is needed
 * sooner. */
static bool is_worth_sending(const struct pager *pager, const struct movable *page) {
  const struct movable *next = heap_page(&pager->coming, 0);
  return page->is_forced || page->insists || page->next == NEVER || !movable_is_on_card(page) ||
         pager->wanted_bytes || (next && next->next < page->next) ||
         mover_surplus(pager, page->next) < (int64_t)pager->leaving_bytes;
}

bool mover_admit(struct pager *pager) {
  struct search *search = &pager->search;
  uint64_t progress = tracks_progress(&pager->tracks);
  if (!pager->has_departures && progress == pager->progress) return false;
  if (!search_has_room(search) ||
      (!pager->wanted_bytes && budget_now(pager->budget) - search->began_at < SEARCH_INTERVAL))
    return false;
  pager->has_departures = false;
  pager->progress = progress;
  bool worked = false;
  LIST_EACH (link, &pager->lists[PAGE_GOING]) {
    struct movable *page = OWNER(link, struct movable, member);
    if (!uses_have_retired(&page->uses)) continue;
    if (!search_has_room(search)) {
      pager->has_departures = true;
      break;
    }
    if (!is_worth_sending(pager, page) || !movable_may_go_away(pager, page))
      movable_set_state(pager, page, PAGE_MAPPED);
    else if (page->has_data)
      search_add(pager, page);
    else
      movable_set_state(pager, page, PAGE_CLEARED);
    worked = true;
  }
  return worked;
}

/* Its contents are on the host, or it has none. */
static void give_up_frame(struct pager *pager, struct movable *page) {
  struct frame *frame = page_set_frame(pager->pages, page->page, PLACE_CARD, NULL);
  if (frame) frame_keep(&pager->pages->frames, frame);
  if (!page->has_data) {
    movable_drop_buffer(pager, page);
    if (movable_destination(page) == PLACE_CARD) mover_drop_host_frame(pager, page);
  }
  list_remove(&page->copied);
  list_init(&page->copied);
  movable_set_state(pager, page, PAGE_AWAY);
  gauge_raise(&pager->budget->peak_spilled, gauge_read(&pager->budget->spilled));
}

static void turn_back(struct pager *pager, struct movable *page) {
  mover_drop_host_frame(pager, page);
  movable_set_state(pager, page, PAGE_ARRIVED);
}

static bool is_wanted_back(const struct movable *page) {
  return page->wants && movable_destination(page) == PLACE_CARD;
}

/* Data that each step makes anew is not worth a hash. */
static bool may_stay_unchanged(const struct pager *pager, const struct movable *page) {
  return movable_destination(page) == PLACE_CARD && !log_finds_young(&pager->log, page) &&
         (page->changes < CHANGES_OF_A_HABIT || page->departures % RETEST_INTERVAL < 2);
}

bool mover_unmap(struct pager *pager, struct movable *page) {
  struct frame *frame = page->page->frames[PLACE_CARD];
  bool is_copied = frame && page->has_data;
  movable_set_state(pager, page, PAGE_CLEARED);
  pager_unlock(pager);
  int status = is_copied ? frame_open_window(&pager->pages->frames, frame) : STATUS_OK;
  if (status == STATUS_OK) status = page_hide(pager->pages, page->page);
  pager_lock(pager);
  page->departures++;
  if (status != STATUS_OK) {
    pager->saves_not_before = budget_now(pager->budget) + SAVE_RETRY;
    movable_set_state(pager, page, PAGE_ARRIVED);
  } else if (!is_copied || !page->has_data) {
    give_up_frame(pager, page);
  } else if (may_stay_unchanged(pager, page)) {
    movable_set_state(pager, page, PAGE_UNHASHED);
  } else {
    page->is_hashed = false;
    movable_set_state(pager, page, PAGE_UNSAVED);
  }
  return status == STATUS_OK;
}

bool mover_unmap_cleared(struct pager *pager) {
  bool worked = false;
  LIST_EACH (link, &pager->lists[PAGE_CLEARED]) {
    struct movable *page = OWNER(link, struct movable, member);
    if (search_reads(&pager->search, page)) continue;
    /* A pause that has given up waiting for its page may be over. */
    if (page->is_unsearched ? !page->wants : page->wants && !page->insists)
      movable_set_state(pager, page, PAGE_MAPPED);
    else if (!page->is_unsearched || movable_destination(page) == PLACE_HOST)
      (void)mover_unmap(pager, page);
    else if (!mover_lift(pager, page))
      continue;
    worked = true;
  }
  return worked;
}

void mover_compare(struct pager *pager, struct movable *page, const struct digest *digest) {
  bool is_known = digest && page->is_hashed && page->buffer;
  bool is_same = is_known && digest->low == page->digest.low && digest->high == page->digest.high;
  if (is_known) {
    pager->is_unsettled |= pager_expects_change(pager, page) == is_same;
    if (is_same || page->changes > 0) pager->changes_seen = pager->changes_seen << 1 | !is_same;
    page->changes = (int8_t)(is_same ? -1 : page->changes <= 0 ? 1 : CHANGES_OF_A_HABIT);
    if (!is_same) page->departures = 2;
  }
  if (is_same && movable_destination(page) == PLACE_CARD) {
    if (is_wanted_back(page))
      turn_back(pager, page);
    else
      give_up_frame(pager, page);
    return;
  }
  /* Until the copy is made, the buffer holds what the old digest stood for. */
  page->is_hashed = false;
  page->has_new_digest = digest;
  if (digest) page->digest = *digest;
  movable_set_state(pager, page, PAGE_UNSAVED);
}

bool mover_turn_back(struct pager *pager) {
  bool worked = false;
  for (enum page_state state = PAGE_UNHASHED; state <= PAGE_UNSAVED; state++)
    LIST_EACH (link, &pager->lists[state]) {
      struct movable *page = OWNER(link, struct movable, member);
      if (is_wanted_back(page))
        turn_back(pager, page);
      else if (!page->has_data && !search_reads(&pager->search, page))
        give_up_frame(pager, page);
      else
        continue;
      page->has_new_digest = false;
      worked = true;
    }
  return worked;
}

/* Drops the host copy of the page that has been back on the card for longest. False if there is
 * none. */
static bool drop_a_copy(struct pager *pager) {
  LIST_EACH (link, &pager->copied) {
    struct movable *page = OWNER(link, struct movable, copied);
    if (!movable_is_mapped(page)) continue;
    movable_drop_buffer(pager, page);
    return true;
  }
  return false;
}

static bool has_enough_of_the_host(const struct pager *pager) {
  const struct budget *budget = pager->budget;
  uint64_t peak = gauge_read(&budget->peak_spilled);
  /* While a new plan takes over, more pages are away than the card lacks room for. */
  uint64_t excess = minus(pager->accounts.peak_need, gauge_read(&budget->held));
  if (!sleep_has_begun(&pager->sleep)) peak = lesser(peak, excess + pager_least_slack(pager));
  return gauge_read(&budget->host_held) >= peak + peak / 4 + COPIES_KEPT;
}

void mover_thin_buffers(struct pager *pager) {
  if (!has_enough_of_the_host(pager)) return;
  while (drop_a_copy(pager)) continue;
  pager_release_buffers(pager, 0);
}

static int take_buffer(struct pager *pager, struct movable *page) {
  struct buffers *buffers = &pager->buffers;
  uint64_t bytes = movable_bytes(page);
  int status = STATUS_OK;
  while (!page->buffer && !(page->buffer = buffers_take(buffers, bytes))) {
    bool has_enough = status != STATUS_OK || has_enough_of_the_host(pager);
    if (has_enough && drop_a_copy(pager)) continue;
    if (status != STATUS_OK) return status;
    status = buffers_grow(buffers, bytes);
  }
  return STATUS_OK;
}

static int begin_save(struct pager *pager, struct movable *page) {
  uint64_t to = 0;
  movable_set_state(pager, page, PAGE_SAVING);
  int status = pager_open_channel(pager, TO_HOST);
  if (status == STATUS_OK && movable_destination(page) == PLACE_HOST) {
    movable_drop_buffer(pager, page);
    page->has_new_digest = false;
    status = mover_take_host_frame(pager, page, &to);
  } else if (status == STATUS_OK) {
    status = take_buffer(pager, page);
    to = page->buffer;
  }
  if (status != STATUS_OK) return status;
  return mover_copy(pager, TO_HOST, page, to, page->page->frames[PLACE_CARD]->window);
}

static void end_save(struct pager *pager, struct movable *page, int status) {
  page->is_hashed = status == STATUS_OK && page->has_new_digest;
  page->has_new_digest = false;
  if (status != STATUS_OK || !page->has_data) movable_drop_buffer(pager, page);
  if (status != STATUS_OK) {
    pager->saves_not_before = budget_now(pager->budget) + SAVE_RETRY;
    page->prefers_host = false;
    turn_back(pager, page);
    return;
  }
  accounts_note_copy(pager, page, PLACE_HOST);
  if (is_wanted_back(page))
    turn_back(pager, page);
  else
    give_up_frame(pager, page);
}

bool mover_save(struct pager *pager) {
  bool worked = false;
  if (pager_first(pager, PAGE_SAVING)) return false;
  uint64_t bytes = 0;
  for (struct movable *page = NULL; bytes < SAVE_BATCH && (page = pager_first(pager, PAGE_UNSAVED));
       worked = true) {
    if (!is_worth_sending(pager, page) || budget_now(pager->budget) < pager->saves_not_before) {
      page->has_new_digest = false;
      turn_back(pager, page);
      continue;
    }
    int status = begin_save(pager, page);
    if (status != STATUS_OK) end_save(pager, page, status);
    bytes += movable_bytes(page);
  }
  return worked;
}

bool mover_end_saves(struct pager *pager, bool waits) {
  return mover_end_copies(pager, TO_HOST, PAGE_SAVING, waits, end_save);
}
