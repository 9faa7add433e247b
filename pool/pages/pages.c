#include "pool/pages/pages.h"

bool pages_init(struct pages *pages, struct budget *budget) {
  *pages = (struct pages){.budget = budget};
  slab_init(&pages->records, sizeof(struct page));
  slab_init(&pages->mapping_records, sizeof(struct mapping));
  list_init(&pages->all);
  list_init(&pages->spare_frames);
  list_init(&pages->orphans);
  pages->keeps_frames = budget->settings.fits;
  list_init(&pages->programs);
  return page_table_init(&pages->table);
}

void pages_destroy(struct pages *pages) {
  slab_destroy(&pages->records);
  slab_destroy(&pages->mapping_records);
  hash_table_destroy(&pages->handles);
  stand_ins_destroy(pages);
  frames_destroy(pages);
  page_table_destroy(&pages->table);
}

bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes) {
  return slab_reserve(&pages->mapping_records, 1) &&
         page_table_cover(&pages->table, address, bytes);
}

void pages_link(struct pages *pages, struct page *page, uint64_t address) {
  struct mapping *mapping = page->first.page ? slab_take(&pages->mapping_records) : &page->first;
  *mapping = (struct mapping){.next = page->mappings, .page = page, .address = address};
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
  page->vacated_at = 0;
  if (page->place == PLACE_HOST) page_part(pages->budget, page);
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

/* `sign` is 1 or, modulo 2^64, -1. */
static void count_page(struct pages *pages, const struct page *page, uint64_t sign) {
  gauge_add(&pages->spare[page->place], sign * page->bytes);
  if (page->place == PLACE_CARD) gauge_add(&pages->spare_slots, sign * page->bytes);
}

static int map(struct pages *pages, uint64_t *end, struct page *page) {
  struct budget *budget = pages->budget;
  if (!pages_reserve_mapping(pages, *end, page->bytes)) return STATUS_FULL;
  int status = budget->backend->map(budget->device, *end, page->bytes, page->frame.handle);
  if (status != STATUS_OK) return status;
  if (!page->mappings) count_page(pages, page, 1);
  pages_link(pages, page, *end);
  stamp(pages, *end, page->bytes);
  *end += page->bytes;
  return STATUS_OK;
}

uint64_t page_release(struct pages *pages, struct page *page) {
  struct budget *budget = pages->budget;
  /* A partner is mapped to the page's frame, and keeps it unless others may still refer to it. */
  if (page->partner && !page->is_pinned) page_trade_frames(page, page->partner);
  page_part(budget, page);
  uint64_t on_card = page->place == PLACE_HOST ? 0 : page->bytes;
  list_remove(&page->listed);
  list_init(&page->listed);
  if ((on_card ? budget->backend->page_release(budget->device, page->frame.handle)
               : frame_give(pages, &page->frame, page->bytes)) != STATUS_OK) {
    list_append(&pages->orphans, &page->member);
    return 0;
  }
  budget_refund(budget, on_card);
  gauge_sub(&budget->spilled, page->bytes - on_card);
  pages->on_host -= !on_card;
  slab_give(&pages->records, page);
  return on_card;
}

void pages_release_frame(struct pages *pages, uint64_t handle, uint64_t bytes) {
  struct budget *budget = pages->budget;
  if (budget->backend->page_release(budget->device, handle) == STATUS_OK) {
    budget_refund(budget, bytes);
  } else if (slab_reserve(&pages->records, 1)) {
    struct page *orphan = slab_take(&pages->records);
    *orphan = (struct page){.frame.handle = handle, .bytes = bytes};
    list_init(&orphan->listed);
    list_append(&pages->orphans, &orphan->member);
  }
}

void pages_set_place(struct pages *pages, struct page *page, enum place place) {
  uint64_t sign = place == PLACE_HOST ? 1 : UINT64_MAX;
  if (!page->is_programs) count_page(pages, page, UINT64_MAX);
  page->place = place;
  if (!page->is_programs) count_page(pages, page, 1);
  gauge_add(&pages->budget->spilled, sign * page->bytes);
  pages->on_host += sign;
}

int page_create(struct pages *pages, uint64_t bytes, enum place place, uint32_t traits,
                struct page **page) {
  struct budget *budget = pages->budget;
  uint64_t on_card = place == PLACE_HOST ? 0 : bytes;
  if (!slab_reserve(&pages->records, 1) || !budget_charge(budget, on_card, 0)) return STATUS_FULL;
  struct frame frame = {0};
  int status =
      on_card ? budget->backend->page_create(budget->device, bytes, false, traits, &frame.handle)
              : frame_take(pages, bytes, &frame);
  if (status != STATUS_OK) {
    budget_refund(budget, on_card);
    return status;
  }
  gauge_add(&budget->spilled, bytes - on_card);
  pages->on_host += !on_card;
  *page = slab_take(&pages->records);
  **page = (struct page){.frame = frame, .bytes = bytes, .place = place, .traits = traits};
  list_append(&pages->all, &(*page)->listed);
  return STATUS_OK;
}

static int add_one(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place) {
  struct page *page = NULL;
  int status = page_create(pages, bytes, place, 0, &page);
  if (status == STATUS_OK && (status = map(pages, end, page)) != STATUS_OK)
    (void)page_release(pages, page);
  return status;
}

int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, uint64_t page_bytes,
              enum place place) {
  int status = STATUS_OK;
  for (uint64_t last = *end + bytes; status == STATUS_OK && *end < last;) {
    page_bytes = lesser(page_bytes, last - *end);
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
    count_page(pages, page, UINT64_MAX);
    *released += page_release(pages, page);
  }
  return status;
}

uint64_t pages_release_orphans(struct pages *pages) {
  uint64_t released = 0;
  struct link *orphans = &pages->orphans;
  for (struct link *last = orphans->previous, *link = orphans; link != last;) {
    list_remove(link = orphans->next);
    released += page_release(pages, OWNER(link, struct page, member));
  }
  return released;
}

uint64_t pages_host_bytes(const struct pages *pages, uint64_t address, uint64_t end) {
  uint64_t bytes = 0;
  for (uint64_t seam = 0; pages->on_host && address < end; address = seam) {
    seam = pages_seam(pages, address, end);
    if (pages_at(pages, address)->page->place == PLACE_HOST) bytes += seam - address;
  }
  return bytes;
}

/* Only the pages and slots at a block's two ends can have other blocks on them, so only those have
 * their users counted. `sign` is 1 for a block that leaves, and -1 for one that comes. */
static void count_spare(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t sign) {
  uint64_t slots[] = {round_down(address, SLOT_BYTES), round_down(address + bytes - 1, SLOT_BYTES)};
  const struct mapping *ends[] = {pages_at(pages, slots[0]), pages_at(pages, slots[1])};
  if (!ends[0] || !ends[1]) __builtin_unreachable(); /* a block lies on pages */
  for (int i = slots[0] == slots[1]; i < 2; i++) {
    struct page *page = ends[i]->page;
    uint16_t *users = &page_table_leaf(&pages->table, slots[i])->users[slot_number(slots[i])];
    if ((sign == 1 ? !--*users : !(*users)++) && page->place == PLACE_CARD)
      gauge_add(&pages->spare_slots, sign * SLOT_BYTES);
    if ((i || ends[0] != ends[1]) && (sign == 1 ? !--page->users : !page->users++))
      gauge_add(&pages->spare[page->place], sign * page->bytes);
  }
  uint64_t between = minus(slots[1], slots[0] + SLOT_BYTES);
  if (!between) return;
  between -= pages_host_bytes(pages, slots[0] + SLOT_BYTES, slots[1]);
  gauge_add(&pages->spare_slots, sign * between);
  uint64_t on_host = pages_host_bytes(pages, mapping_end(ends[0]), ends[1]->address);
  gauge_add(&pages->spare[PLACE_HOST], sign * on_host);
  gauge_add(&pages->spare[PLACE_CARD],
            sign * (minus(ends[1]->address, mapping_end(ends[0])) - on_host));
}

void pages_occupy(struct pages *pages, uint64_t address, uint64_t bytes) {
  count_spare(pages, address, bytes, UINT64_MAX);
}

void pages_vacate(struct pages *pages, uint64_t address, uint64_t bytes) {
  count_spare(pages, address, bytes, 1);
  stamp(pages, address,
        bytes + (page_table_leaf(&pages->table, address + bytes + GUARD_BYTES) ? GUARD_BYTES : 0));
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
