#include "pool/pages/pages.h"

bool pages_init(struct pages *pages, struct budget *budget) {
  *pages = (struct pages){.budget = budget};
  slab_init(&pages->records, sizeof(struct page));
  slab_init(&pages->mapping_records, sizeof(struct mapping));
  list_init(&pages->orphans);
  list_init(&pages->programs);
  return page_table_init(&pages->table);
}

void pages_destroy(struct pages *pages) {
  slab_destroy(&pages->records);
  slab_destroy(&pages->mapping_records);
  hash_table_destroy(&pages->handles);
  page_table_destroy(&pages->table);
}

bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes) {
  return slab_reserve(&pages->mapping_records, 1) &&
         page_table_cover(&pages->table, address, bytes);
}

void pages_link(struct pages *pages, struct page *page, uint64_t address) {
  struct mapping *mapping = page->first.page ? slab_take(&pages->mapping_records) : &page->first;
  *mapping = (struct mapping){page->mappings, page, address};
  page->mappings = mapping;
  page_table_fill(&pages->table, address, page->bytes, mapping);
}

struct page *pages_unlink(struct pages *pages, struct mapping *mapping) {
  struct page *page = mapping->page;
  page_table_fill(&pages->table, mapping->address, page->bytes, NULL);
  struct mapping **place = &page->mappings;
  while (*place != mapping) place = &(*place)->next;
  *place = mapping->next;
  mapping->page = NULL;
  if (mapping != &page->first) slab_give(&pages->mapping_records, mapping);
  return page;
}

uint64_t pages_floor(const struct pages *pages, uint64_t address) {
  const struct mapping *mapping = pages_at(pages, address);
  return mapping ? mapping->address : address;
}

uint64_t pages_ceiling(const struct pages *pages, uint64_t address) {
  const struct mapping *mapping = pages_at(pages, address);
  return mapping && mapping->address != address ? mapping_end(mapping) : address;
}

uint64_t pages_seam(const struct pages *pages, uint64_t address, uint64_t end) {
  enum place place = pages_at(pages, address)->page->place;
  while (address < end && pages_at(pages, address)->page->place == place)
    address = mapping_end(pages_at(pages, address));
  return lesser(address, end);
}

/* A loop frees the same long block many times in one tick. */
static void stamp(struct pages *pages, uint64_t address, uint64_t bytes) {
  struct stamp *last = &pages->last_stamp;
  uint32_t time = budget_time(pages->budget);
  if (last->address == address && last->bytes == bytes && last->time == time) return;
  *last = (struct stamp){address, bytes, time};
  page_table_stamp(&pages->table, address, bytes, time);
}

static int map(struct pages *pages, uint64_t *end, struct page *page) {
  struct budget *budget = pages->budget;
  if (!pages_reserve_mapping(pages, *end, page->bytes)) return STATUS_FULL;
  int status = budget->backend->map(budget->device, *end, page->bytes, page->handle);
  if (status != STATUS_OK) return status;
  if (!page->mappings) gauge_add(&pages->spare[page->place], page->bytes);
  pages_link(pages, page, *end);
  stamp(pages, *end, page->bytes);
  *end += page->bytes;
  return STATUS_OK;
}

static uint64_t release(struct pages *pages, struct page *page) {
  struct budget *budget = pages->budget;
  if (budget->backend->page_release(budget->device, page->handle) != STATUS_OK) {
    list_append(&pages->orphans, &page->member);
    return 0;
  }
  uint64_t on_card = page->place == PLACE_HOST ? 0 : page->bytes;
  budget_refund(budget, on_card);
  gauge_sub(&budget->spilled, page->bytes - on_card);
  pages->on_host -= !on_card;
  slab_give(&pages->records, page);
  return on_card;
}

static int add_one(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place) {
  struct budget *budget = pages->budget;
  uint64_t on_card = place == PLACE_HOST ? 0 : bytes;
  if (!slab_reserve(&pages->records, 1) || !budget_charge(budget, on_card, 0)) return STATUS_FULL;
  uint64_t handle = 0;
  int status = budget->backend->page_create(budget->device, bytes, !on_card, &handle);
  if (status != STATUS_OK) {
    budget_refund(budget, on_card);
    return status;
  }
  gauge_add(&budget->spilled, bytes - on_card);
  pages->on_host += !on_card;
  struct page *page = slab_take(&pages->records);
  *page = (struct page){.handle = handle, .bytes = bytes, .place = place};
  status = map(pages, end, page);
  if (status != STATUS_OK) (void)release(pages, page);
  return status;
}

int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, uint64_t page_bytes,
              enum place place) {
  int status = STATUS_OK;
  for (uint64_t last = *end + bytes; status == STATUS_OK && *end < last;) {
    while (page_bytes > last - *end) page_bytes /= 2;
    status = add_one(pages, end, page_bytes, place);
    /* The card's last free bytes may lie in pieces. */
    if (status == STATUS_FULL && page_bytes > SLOT_BYTES) {
      page_bytes = SLOT_BYTES;
      status = STATUS_OK;
    }
  }
  return status;
}

int pages_alias(struct pages *pages, uint64_t *end, uint64_t source, uint64_t bytes) {
  int status = STATUS_OK;
  for (uint64_t last = source + bytes; status == STATUS_OK && source < last;) {
    struct page *page = pages_at(pages, source)->page;
    status = map(pages, end, page);
    source += page->bytes;
  }
  return status;
}

int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released) {
  int status = pages->budget->backend->unmap(pages->budget->device, address, bytes);
  for (uint64_t last = address + bytes; status == STATUS_OK && address < last;) {
    struct page *page = pages_unlink(pages, pages_at(pages, address));
    address += page->bytes;
    if (page->mappings) continue;
    gauge_sub(&pages->spare[page->place], page->bytes);
    *released += release(pages, page);
  }
  return status;
}

uint64_t pages_release_orphans(struct pages *pages) {
  uint64_t released = 0;
  struct link *orphans = &pages->orphans;
  for (struct link *last = orphans->previous, *link = orphans; link != last;) {
    list_remove(link = orphans->next);
    released += release(pages, OWNER(link, struct page, member));
  }
  return released;
}

/* Only the pages at a block's two ends can have other blocks on them, so only those have their
 * users counted. `change` is 1 for a block that leaves, and -1 modulo 2^64 for one that comes. */
static void count_spare(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t change) {
  const struct mapping *ends[] = {pages_at(pages, address), pages_at(pages, address + bytes - 1)};
  for (uint64_t at = mapping_end(ends[0]), seam = 0; at < ends[1]->address; at = seam) {
    seam = pages->on_host ? pages_seam(pages, at, ends[1]->address) : ends[1]->address;
    enum place place = pages->on_host ? pages_at(pages, at)->page->place : PLACE_CARD;
    gauge_add(&pages->spare[place], change * (seam - at));
  }
  for (int i = ends[0] == ends[1]; i < 2; i++) {
    struct page *page = ends[i]->page;
    if (change == 1 ? !--page->users : !page->users++)
      gauge_add(&pages->spare[page->place], change * page->bytes);
  }
}

void pages_occupy(struct pages *pages, uint64_t address, uint64_t bytes) {
  count_spare(pages, address, bytes, UINT64_MAX);
}

void pages_vacate(struct pages *pages, uint64_t address, uint64_t bytes) {
  count_spare(pages, address, bytes, 1);
  stamp(pages, address, bytes);
}

uint32_t pages_age(const struct pages *pages, uint64_t address) {
  uint32_t time = budget_time(pages->budget);
  uint32_t age = UINT32_MAX;
  for (uint64_t end = mapping_end(pages_at(pages, address)); address < end; address += SLOT_BYTES) {
    uint32_t freed_at = page_table_leaf(&pages->table, address)->freed_at[slot_number(address)];
    if (time - freed_at < age) age = time - freed_at;
  }
  return age;
}
