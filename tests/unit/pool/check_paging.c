#include "tests/unit/pool/check.h"

struct sums {
  uint64_t frames[PLACES], off_card, spilled, buffered, data;
  uint64_t leaving, empty, wanted, loading;
  size_t made_on_host, pages, unmapped, in_heaps, in_state[PAGE_STATES];
};

static uint64_t bytes_in(const struct link *frames, struct sums *sums) {
  uint64_t bytes = 0;
  LIST_EACH (link, frames) {
    const struct frame *frame = OWNER(link, struct frame, member);
    sums->frames[frame->place] += frame->bytes;
    bytes += frame->bytes;
  }
  return bytes;
}

static const char *check_page(const struct pages *pages, const struct page *page,
                              struct sums *sums) {
  for (enum place place = 0; place < PLACES; place++) {
    const struct frame *frame = page->frames[place];
    RULE(!frame || (frame->place == place && frame->bytes == page->bytes), "frames: each fits");
    sums->frames[place] += frame ? page->bytes : 0;
  }
  sums->made_on_host += page->place == PLACE_HOST;
  sums->off_card += page->frames[PLACE_CARD] ? 0 : page->bytes;
  sums->spilled += page->frames[PLACE_HOST] ? page->bytes : 0;
  RULE(!page->shown || page->shown == page->frames[page->shown->place],
       "frames: a page shows one of its own");
  for (const struct mapping *mapping = page->mappings; mapping; mapping = mapping->next) {
    RULE(pages_at(pages, mapping->address) == mapping, "pages: the table has each address");
    RULE(mapping->is_mapped || !page->shown, "pages: one that is shown is mapped everywhere");
  }
  return NULL;
}

static uint32_t regions_on(const struct pager *pager, const struct page *page) {
  uint32_t count = 0;
  for (const struct mapping *mapping = page->mappings; mapping; mapping = mapping->next) {
    struct span span = {mapping->address, page->bytes};
    for (int tensors = 0; tensors < 2; tensors++)
      REGIONS_EACH (region, &pager->regions, tensors, span) count += !region->is_cut;
  }
  return count;
}

static const char *check_contents(const struct pager *pager, const struct movable *page) {
  const struct page *own = page->page;
  bool is_on_its_way = page->state > PAGE_CLEARED && page->state < PAGE_ARRIVED;
  RULE(page->state > PAGE_CLEARED || own->shown, "paging: a page is mapped until it is cleared");
  for (const struct mapping *mapping = own->mappings; mapping; mapping = mapping->next)
    RULE(!is_on_its_way || !mapping->is_mapped, "paging: a page is unmapped while it is copied");
  RULE(!page->has_data || own->frames[PLACE_CARD] || own->frames[PLACE_HOST] || page->buffer,
       "paging: data is somewhere");
  RULE(page->state != PAGE_AWAY || !own->frames[PLACE_CARD], "paging: away is off the card");
  RULE(!page->holds || page->state == PAGE_MAPPED, "paging: a page that is held stays");
  RULE(page->live == regions_on(pager, own), "paging: a page counts its regions");
  RULE(!page->has_data || page->live || page->is_raw, "paging: data belongs to a region");
  return NULL;
}

static const char *check_movable(const struct pager *pager, const struct movable *page,
                                 struct sums *sums) {
  uint64_t bytes = movable_bytes(page);
  RULE(page->serial && page->page->movable == page, "paging: records and pages match");
  RULES(check_contents(pager, page));
  sums->pages++;
  sums->in_state[page->state]++;
  sums->unmapped += !movable_is_mapped(page);
  sums->in_heaps += page->heap != NULL;
  sums->spilled += page->is_counted_as_spilled ? bytes : 0;
  sums->buffered += page->buffer ? bytes : 0;
  sums->data += page->has_data ? bytes : 0;
  sums->loading += page->state == PAGE_LOADING ? bytes : 0;
  sums->leaving += page->sum == &pager->leaving_bytes ? bytes : 0;
  sums->empty += page->sum == &pager->empty_bytes ? bytes : 0;
  sums->wanted += page->sum == &pager->wanted_bytes ? bytes : 0;
  return NULL;
}

static const char *check_pager(const struct pager *pager, struct sums *sums) {
  PAGER_EACH (page, pager) RULES(check_movable(pager, page, sums));
  for (enum page_state state = 0; state < PAGE_STATES; state++) {
    LIST_EACH (link, &pager->lists[state]) {
      RULE(OWNER(link, struct movable, member)->state == state, "paging: lists are by state");
      sums->in_state[state]--;
    }
    RULE(!sums->in_state[state], "paging: each page is in its state's list");
  }
  RULE(sums->pages == pager->page_count && sums->unmapped == pager->away_count,
       "paging: pages add up");
  RULE(sums->in_heaps ==
           pager->coming.count + pager->furthest.count + pager->oldest.count + pager->empties.count,
       "paging: the heaps have the pages that name them");
  RULE(sums->data == pager->data_bytes && sums->loading == pager->loading_bytes &&
           sums->leaving == pager->leaving_bytes && sums->empty == pager->empty_bytes &&
           sums->wanted == pager->wanted_bytes,
       "paging: bytes add up");
  RULE(sums->buffered <= pager->buffers.bytes, "paging: the buffers hold the copies");
  return NULL;
}

const char *check_paging(const struct pager *pager, uint64_t *held) {
  const struct pages *pages = pager->pages;
  const struct budget *budget = pager->budget;
  struct sums sums = {0};
  LIST_EACH (link, &pages->all) RULES(check_page(pages, OWNER(link, struct page, listed), &sums));
  for (enum place place = 0; place < PLACES; place++)
    RULE(bytes_in(&pages->frames.spares[place], &sums) == pages->frames.spare_bytes[place],
         "frames: spares add up");
  (void)bytes_in(&pages->frames.orphans, &sums);
  RULE(sums.made_on_host == pages->on_host, "pages: those on the host are counted");
  RULES(check_pager(pager, &sums));
  RULE(sums.off_card == budget->off_card && sums.spilled == budget->spilled,
       "budget: spilled bytes add up");
  RULE(sums.frames[PLACE_HOST] + pager->buffers.bytes == budget->host_held,
       "budget: host memory adds up");
  *held += sums.frames[PLACE_CARD];
  LIST_EACH (link, &pages->programs) {
    const struct page *page = OWNER(link, struct page, member);
    *held += page->stand_in ? 0 : page->bytes;
  }
  return NULL;
}
