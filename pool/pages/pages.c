#include "pool/pages/pages.h"

#include <stdlib.h>

void pages_init(struct pages *pages, struct budget *budget) {
  *pages = (struct pages){.budget = budget};
  stock_init(&pages->records, sizeof(struct page));
}

bool pages_cover(struct pages *pages, uint64_t base, uint64_t bytes) {
  size_t count = bytes / SLOT_BYTES + 1;
  pages->base = base;
  if (!pages->slots) pages->slots = calloc(count, sizeof *pages->slots);
  if (!pages->freed_at) pages->freed_at = calloc(count, sizeof *pages->freed_at);
  return pages->slots && pages->freed_at;
}

void pages_destroy(struct pages *pages) {
  free(pages->slots);
  free(pages->freed_at);
  stock_destroy(&pages->records);
}

uint64_t pages_floor(const struct pages *pages, uint64_t address) {
  const struct slot *slot = pages_slot(pages, address);
  return slot->page ? slot->start : address;
}

uint64_t pages_ceiling(const struct pages *pages, uint64_t address) {
  const struct slot *slot = pages_slot(pages, address);
  return slot->page && slot->start != address ? slot->start + slot->page->bytes : address;
}

static void stamp(struct pages *pages, uint64_t address, uint64_t bytes) {
  uint32_t time = atomic_load_explicit(&pages->budget->time, memory_order_relaxed);
  uint32_t *stamps = pages->freed_at;
  size_t last = pages_slot_number(pages, address + bytes - 1);
  for (size_t i = pages_slot_number(pages, address); i <= last; i++) stamps[i] = time;
}

static void fill_slots(struct pages *pages, uint64_t address, uint64_t bytes, struct page *page) {
  struct slot *slots = &pages->slots[pages_slot_number(pages, address)];
  for (size_t i = 0; i < bytes / SLOT_BYTES; i++) slots[i] = (struct slot){page, address};
}

static int map(struct pages *pages, uint64_t *end, struct page *page) {
  struct budget *budget = pages->budget;
  int status = budget->backend->map(budget->device, *end, page->bytes, page->handle);
  if (status != STATUS_OK) return status;
  if (!page->mappings++ && page->kind == PAGE_SHARED) gauge_add(&pages->spare, page->bytes);
  fill_slots(pages, *end, page->bytes, page);
  stamp(pages, *end, page->bytes);
  *end += page->bytes;
  return STATUS_OK;
}

static uint64_t release(struct pages *pages, struct page *page) {
  struct budget *budget = pages->budget;
  if (budget->backend->page_release(budget->device, page->handle) != STATUS_OK) {
    page->next = pages->orphans;
    pages->orphans = page;
    return 0;
  }
  uint64_t on_card = page->kind == PAGE_HOST ? 0 : page->bytes;
  budget_refund(budget, on_card);
  gauge_sub(&budget->spilled, page->bytes - on_card);
  stock_give(&pages->records, page);
  return on_card;
}

static int add_one(struct pages *pages, uint64_t *end, uint64_t bytes, enum page_kind kind) {
  struct budget *budget = pages->budget;
  uint64_t on_card = kind == PAGE_HOST ? 0 : bytes;
  if (!stock_reserve(&pages->records, 1) || !budget_charge(budget, on_card, 0)) return STATUS_FULL;
  uint64_t handle = 0;
  int status = budget->backend->page_create(budget->device, bytes, kind == PAGE_HOST, &handle);
  if (status != STATUS_OK) {
    budget_refund(budget, on_card);
    return status;
  }
  gauge_add(&budget->spilled, bytes - on_card);
  struct page *page = stock_take(&pages->records);
  *page = (struct page){.handle = handle, .bytes = bytes, .kind = kind};
  status = map(pages, end, page);
  if (status != STATUS_OK) (void)release(pages, page);
  return status;
}

int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, uint64_t page_bytes,
              enum page_kind kind) {
  int status = STATUS_OK;
  for (uint64_t last = *end + bytes; status == STATUS_OK && *end < last;) {
    while (page_bytes > last - *end) page_bytes /= 2;
    status = add_one(pages, end, page_bytes, kind);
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
    struct page *page = pages_slot(pages, source)->page;
    status = map(pages, end, page);
    source += page->bytes;
  }
  return status;
}

int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released) {
  int status = pages->budget->backend->unmap(pages->budget->device, address, bytes);
  for (uint64_t last = address + bytes; status == STATUS_OK && address < last;) {
    struct page *page = pages_slot(pages, address)->page;
    fill_slots(pages, address, page->bytes, NULL);
    address += page->bytes;
    if (--page->mappings) continue;
    if (page->kind == PAGE_SHARED) gauge_sub(&pages->spare, page->bytes);
    *released += release(pages, page);
  }
  return status;
}

uint64_t pages_release_orphans(struct pages *pages) {
  uint64_t released = 0;
  struct page *next = pages->orphans;
  pages->orphans = NULL;
  for (struct page *page = NULL; (page = next);) {
    next = page->next;
    released += release(pages, page);
  }
  return released;
}

/* Only the pages at a block's two ends can have other blocks on them, so only those are counted.
 * Returns the bytes of the pages that gained their first user or lost their last. */
static uint64_t count_user(struct pages *pages, uint64_t address, uint64_t bytes, bool arrives) {
  const struct slot *ends[] = {pages_slot(pages, address), pages_slot(pages, address + bytes - 1)};
  uint64_t changed = minus(ends[1]->start, ends[0]->start + ends[0]->page->bytes);
  for (int i = ends[0]->page == ends[1]->page; i < 2; i++) {
    struct page *page = ends[i]->page;
    if (arrives ? !page->users++ : !--page->users) changed += page->bytes;
  }
  return changed;
}

void pages_pin(struct pages *pages, uint64_t address, uint64_t bytes) {
  gauge_sub(&pages->spare, count_user(pages, address, bytes, true));
}

void pages_unpin(struct pages *pages, uint64_t address, uint64_t bytes) {
  gauge_add(&pages->spare, count_user(pages, address, bytes, false));
  stamp(pages, address, bytes);
}

uint32_t pages_age(const struct pages *pages, uint64_t address) {
  uint32_t time = pages->budget->time;
  uint32_t age = UINT32_MAX;
  const uint32_t *stamps = &pages->freed_at[pages_slot_number(pages, address)];
  for (size_t i = 0; i < pages_slot(pages, address)->page->bytes / SLOT_BYTES; i++)
    if (time - stamps[i] < age) age = time - stamps[i];
  return age;
}
