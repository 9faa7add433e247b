/* A page's record from its creation to its end, and the lists, heaps and sums that it is filed
 * in. */
#include "pool/paging/pager.h"

/* A page that a search has kept on the card is tried again after this many calls, or periods. */
enum { ESCAPE_CALLS = 256, ESCAPE_PERIODS = 4 };

bool movable_may_go_away(const struct pager *pager, const struct movable *page) {
  uint64_t lasts = greater(ESCAPE_CALLS, ESCAPE_PERIODS * pager->log.period);
  return pager_unmaps(pager) && !movable_is_fixed(page) && !page->stays_mapped &&
         (!page->escaped_at || pager->log.now >= page->escaped_at + lasts);
}

static struct heap *heap_for(struct pager *pager, const struct movable *page, uint64_t *key) {
  if (!pager->is_short || page->holds || page->wants || !movable_may_go_away(pager, page))
    return NULL;
  *key = page->next;
  if (page->state == PAGE_AWAY) return page->next == NEVER ? NULL : &pager->coming;
  if (page->state != PAGE_MAPPED || !movable_is_on_card(page)) return NULL;
  *key = FAR - lesser(page->next, FAR);
  if (!page->has_data) {
    if (!page->is_offered && page->next != NEVER) *key += FAR;
    return &pager->empties;
  }
  if (page->next != NEVER) {
    /* A page that must be copied out counts as needed sooner. */
    if (pager_expects_change(pager, page)) *key += minus(page->next, pager->log.now) / 3 * 2;
    return &pager->furthest;
  }
  *key = page->last;
  return &pager->oldest;
}

static uint64_t *sum_for(struct pager *pager, const struct movable *page) {
  bool is_for_card = page->wants && movable_destination(page) == PLACE_CARD;
  if (page->state == PAGE_MAPPED) return page->heap == &pager->empties ? &pager->empty_bytes : NULL;
  if (!movable_is_on_card(page)) return is_for_card && !page->error ? &pager->wanted_bytes : NULL;
  return page->state <= PAGE_SAVING && !is_for_card ? &pager->leaving_bytes : NULL;
}

static void unfile(struct pager *pager, struct movable *page) {
  if (page->heap) heap_remove(page->heap, &page->entry);
  if (page->sum) *page->sum -= movable_bytes(page);
  if (page->is_counted_as_spilled) {
    atomic_fetch_sub(&pager->budget->spilled, movable_bytes(page));
    pager->accounts.away -= movable_bytes(page);
  }
  list_remove(&page->wanted);
  list_init(&page->wanted);
}

void movable_refile(struct pager *pager, struct movable *page) {
  unfile(pager, page);
  if ((page->heap = heap_for(pager, page, &page->entry.key))) heap_add(page->heap, &page->entry);
  if ((page->sum = sum_for(pager, page))) *page->sum += movable_bytes(page);
  if (page->state == PAGE_AWAY && page->wants && !page->error)
    list_append(&pager->wanted[movable_destination(page)], &page->wanted);
  page->is_counted_as_spilled =
      page->has_data && !movable_is_on_card(page) && !page->page->frames[PLACE_HOST];
  if (page->is_counted_as_spilled) {
    atomic_fetch_add(&pager->budget->spilled, movable_bytes(page));
    pager->accounts.away += movable_bytes(page);
  }
}

void movable_set_state(struct pager *pager, struct movable *page, enum page_state state) {
  gauge_sub(&pager->away_count, !movable_is_mapped(page));
  page->state = state;
  gauge_add(&pager->away_count, !movable_is_mapped(page));
  if (state == PAGE_MAPPED)
    page->insists = page->is_unsearched = page->is_forced = page->overflows = false;
  list_remove(&page->member);
  list_append(&pager->lists[state], &page->member);
  movable_refile(pager, page);
}

void pager_note_shortage(struct pager *pager) {
  if (atomic_exchange(&pager->is_short, true)) return;
  PAGER_EACH (page, pager) movable_refile(pager, page);
}

bool movable_send(struct pager *pager, struct movable *page) {
  if (page->state != PAGE_MAPPED || page->holds || !movable_may_go_away(pager, page)) return false;
  movable_set_state(pager, page, PAGE_GOING);
  pager->needs_seal = pager->has_departures = true;
  return true;
}

void movable_want(struct pager *pager, struct hold *hold, bool is_wanted) {
  struct movable *page = hold_page(hold);
  if (!page || hold->is_wanted == is_wanted) return;
  hold->is_wanted = is_wanted;
  page->wants += is_wanted ? 1 : UINT32_MAX;
  if (!page->wants) page->error = STATUS_OK;
  movable_refile(pager, page);
}

void movable_drop_buffer(struct pager *pager, struct movable *page) {
  if (page->buffer) buffers_give(&pager->buffers, page->buffer, movable_bytes(page));
  page->buffer = 0;
  page->is_hashed = false;
  list_remove(&page->copied);
  list_init(&page->copied);
}

void movable_fill(struct pager *pager, struct movable *page) {
  if (page->has_data || !(page->live || page->is_raw)) return;
  page->has_data = true;
  page->filled_at = pager->log.now;
  pager->data_bytes += movable_bytes(page);
}

void movable_note_vacancy(struct pager *pager, struct movable *page) {
  if (page->is_raw || !page->has_data) return;
  page->has_data = false;
  page->was_emptied = true;
  page->changes = 0;
  page->escaped_at = 0;
  pager->data_bytes -= movable_bytes(page);
  struct touch *touch = log_last_touch(&pager->log, page);
  if (touch) touch->full_for = (uint32_t)greater(1, pager->log.now - page->last);
  if (page->state != PAGE_SAVING && page->state != PAGE_LOADING) movable_drop_buffer(pager, page);
  if (!pager->is_short) return;
  /* The mover takes an empty page's frame only when another page needs it. */
  if (movable_is_mapped(page) && page->state != PAGE_MAPPED && movable_is_on_card(page)) {
    page->is_offered = true;
    movable_set_state(pager, page, PAGE_MAPPED);
  }
  if (!movable_is_on_card(page) && !page->prefers_host) (void)movable_send(pager, page);
  pager->needs_seal |= page->is_offered && pager->coming.count;
  movable_refile(pager, page);
}

static bool created(struct pages *pages, struct page *page) {
  struct pager *pager = pages->watching;
  struct heap *heaps[] = {&pager->coming, &pager->furthest, &pager->oldest, &pager->empties};
  pager_lock(pager);
  bool has_memory = slab_reserve(&pager->records, 1);
  for (size_t i = 0; i < sizeof heaps / sizeof(struct heap *); i++)
    has_memory = has_memory && heap_reserve(heaps[i], pager->page_count);
  if (has_memory) {
    struct movable *new = page->movable = slab_take(&pager->records);
    *new = (struct movable){
        .page = page, .serial = ++pager->serials, .next = NEVER, .is_raw = !pager_unmaps(pager)};
    list_init(&new->member);
    list_init(&new->wanted);
    list_init(&new->copied);
    list_append(&pager->all, &new->listed);
    pager->page_count++;
    pager->is_unsettled = true;
    movable_fill(pager, new);
    movable_set_state(pager, new, page->shown ? PAGE_MAPPED : PAGE_AWAY);
    if (!page->frames[PLACE_CARD]) pager_note_shortage(pager);
  }
  pager_unlock(pager);
  return has_memory;
}

static void ending(struct pages *pages, struct page *page) {
  struct pager *pager = pages->watching;
  struct movable *old = page->movable;
  pager_quiesce(pager, old);
  pager_lock(pager);
  movable_set_state(pager, old, PAGE_MAPPED);
  unfile(pager, old);
  movable_drop_buffer(pager, old);
  uses_destroy(&old->uses);
  list_remove(&old->member);
  list_remove(&old->listed);
  pager->data_bytes -= old->has_data ? page->bytes : 0;
  pager->page_count--;
  pager->is_unsettled = true;
  old->serial = 0;
  page->movable = NULL;
  slab_give(&pager->records, old);
  pager_tell_waiters(pager);
  pager_unlock(pager);
}

static void before_unmapping(struct pages *pages) { search_await(pages->watching); }

static void linked(struct pages *pages, struct mapping *mapping) {
  regions_note_mapping(pages->watching, mapping, true);
  movable_refile(pages->watching, mapping->page->movable);
}

static void unlinking(struct pages *pages, struct mapping *mapping) {
  regions_note_mapping(pages->watching, mapping, false);
}

const struct page_watcher pager_watcher = {created, ending, before_unmapping, linked, unlinking};
