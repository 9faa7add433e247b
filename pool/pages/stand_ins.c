/* Memory that the program creates and maps itself, behind a handle of ours, so that its pages can
 * be on the host. A long one has many pages. */
#include "pool/pages/pages.h"

#include <stdlib.h>

/* No driver's handle has this bit. */
#define STAND_IN_BIT (UINT64_C(1) << 62)

static uint64_t handle_of(const struct stand_in *stand_in) {
  return (uintptr_t)stand_in | STAND_IN_BIT;
}

struct stand_in *stand_in_of(const struct pages *pages, uint64_t handle) {
  struct stand_in *stand_in = hash_table_get(&pages->stand_ins, handle);
  return stand_in && stand_in->references ? stand_in : NULL;
}

static void add_page(struct pages *pages, struct stand_in *stand_in, struct page *page,
                     uint8_t tag) {
  page->is_programs = true;
  page->stand_in = stand_in;
  page->tag = tag;
  list_append(&pages->programs, &page->member);
  stand_in->pages[stand_in->count++] = page;
}

static void release_pages(struct pages *pages, struct stand_in *stand_in) {
  for (size_t i = 0; i < stand_in->count; i++) {
    list_remove(&stand_in->pages[i]->member);
    budget_note_return(pages->budget, page_release(pages, stand_in->pages[i]));
  }
  stand_in->count = 0;
}

static void destroy(struct pages *pages, struct stand_in *stand_in) {
  release_pages(pages, stand_in);
  free(stand_in);
}

void stand_in_end_if_unused(struct pages *pages, struct stand_in *stand_in) {
  if (stand_in->references) return;
  for (size_t i = 0; i < stand_in->count; i++)
    if (stand_in->pages[i]->mappings) return;
  pages->live -= stand_in->bytes;
  pages->frees++;
  budget_note_end(pages->budget, handle_of(stand_in), stand_in->bytes, stand_in->pages[0]->tag);
  (void)hash_table_remove(&pages->stand_ins, handle_of(stand_in));
  destroy(pages, stand_in);
}

static int add_pages(struct pages *pages, struct stand_in *stand_in,
                     const struct page_request *request, uint64_t bytes, enum place place) {
  bool is_whole = bytes == request->bytes && bytes <= PAGE_BYTES_MAX;
  bool stays = place == PLACE_CARD && bytes == request->bytes && !pages->budget->settings.fits;
  uint64_t each = is_whole || stays ? bytes : MOVING_PAGE;
  for (uint64_t length = 0; (length = lesser(each, bytes)); bytes -= length) {
    struct page *page = NULL;
    int status = page_create(pages, length, place, request->frame_traits, &page);
    if (status != STATUS_OK) return status;
    page->is_pinned = request->is_pinned;
    add_page(pages, stand_in, page, request->tag);
  }
  return STATUS_OK;
}

/* Decides how many of the request's bytes go `on_host`. False if there is too little room. */
static bool divide(struct budget *budget, const struct page_request *request, uint64_t *on_host) {
  uint64_t headroom = budget_headroom(budget, request->effort);
  uint64_t bytes = request->bytes;
  *on_host = 0;
  if (request->effort != EFFORT_SPILL)
    return (!headroom && !budget->settings.fits) || bytes <= budget_room(budget, headroom);
  uint64_t room = budget_room_when_spilling(budget);
  uint64_t excess = round_up(minus(bytes, room), SLOT_BYTES);
  *on_host = excess && bytes <= PAGE_BYTES_MAX ? bytes : excess;
  uint64_t host_room = *on_host ? round_down(budget_spill_room(budget), SLOT_BYTES) : 0;
  if (*on_host <= host_room) return true;
  *on_host = host_room;
  return bytes - host_room <= budget_room(budget, 0);
}

int stand_in_create(struct pages *pages, const struct page_request *request, uint64_t *handle) {
  struct budget *budget = pages->budget;
  uint64_t on_host = 0;
  if (!divide(budget, request, &on_host)) return STATUS_FULL;
  size_t most = request->bytes / MOVING_PAGE + PLACES;
  struct stand_in *stand_in = hash_table_reserve(&pages->stand_ins)
                                  ? calloc(1, sizeof *stand_in + most * sizeof(struct page *))
                                  : NULL;
  if (!stand_in) return STATUS_FULL;
  int status = add_pages(pages, stand_in, request, request->bytes - on_host, PLACE_CARD);
  if (status == STATUS_OK) status = add_pages(pages, stand_in, request, on_host, PLACE_HOST);
  if (status != STATUS_OK) {
    destroy(pages, stand_in);
    return status;
  }
  stand_in->bytes = request->bytes;
  stand_in->serial = budget_new_serial(budget);
  stand_in->references = 1;
  stand_in->traits = request->traits;
  hash_table_put(&pages->stand_ins, *handle = handle_of(stand_in), stand_in);
  budget_confirm(budget, request->bytes - on_host);
  gauge_raise(&budget->peak_spilled, gauge_read(&budget->spilled));
  pages->live += request->bytes;
  pages->allocations++;
  return STATUS_OK;
}

int stand_in_describe(const struct pages *pages, uint64_t handle, struct stand_in_info *info) {
  const struct stand_in *stand_in = stand_in_of(pages, handle);
  if (!stand_in) return STATUS_DECLINED;
  *info = (struct stand_in_info){.bytes = stand_in->bytes, .traits = stand_in->traits};
  return STATUS_OK;
}

int stand_in_join(struct pages *pages, struct stand_in *stand_in, struct page *whole) {
  whole->stand_in = stand_in;
  int status =
      stand_in->was_mapped ? pages_join(pages, stand_in->pages, stand_in->count, whole) : STATUS_OK;
  if (status != STATUS_OK) return status;
  uint8_t tag = stand_in->pages[0]->tag;
  release_pages(pages, stand_in);
  add_page(pages, stand_in, whole, tag);
  return STATUS_OK;
}

static int unmap(struct pages *pages, struct span span) {
  int status = pages_unmap(pages, span);
  if (status == STATUS_OK) pages_note_unmap(pages, span.address, span.bytes);
  return status;
}

int stand_in_map(struct pages *pages, uint64_t address, uint64_t handle) {
  struct stand_in *stand_in = stand_in_of(pages, handle);
  if (!stand_in) return STATUS_DECLINED;
  /* The driver cannot refuse an address for a page that is away. */
  if (address % SLOT_BYTES || stand_ins_find(pages, (struct span){address, stand_in->bytes}).bytes)
    return STATUS_INVALID;
  stand_in->was_mapped = true;
  uint64_t end = address;
  int status = STATUS_OK;
  for (size_t i = 0; status == STATUS_OK && i < stand_in->count; i++) {
    status = pages_map(pages, stand_in->pages[i], end);
    if (status == STATUS_OK) end += stand_in->pages[i]->bytes;
  }
  if (status != STATUS_OK && end > address)
    (void)unmap(pages, (struct span){address, end - address});
  return status;
}

struct span stand_ins_find(const struct pages *pages, struct span span) {
  if (!pages->stand_ins.count) return (struct span){0};
  uint64_t end = lesser(plus(span.address, span.bytes), ADDRESS_MAX);
  const struct mapping *mapping = pages_next(pages, span.address, end);
  while (mapping && !mapping->page->stand_in)
    mapping = pages_next(pages, mapping_end(mapping), end);
  if (!mapping) return (struct span){0};
  uint64_t start = greater(mapping->address, span.address);
  uint64_t last = start;
  for (; last < end && mapping && mapping->page->stand_in; mapping = pages_at(pages, last))
    last = mapping_end(mapping);
  return (struct span){start, lesser(last, end) - start};
}

static bool is_whole_pages(const struct pages *pages, struct span span) {
  return stand_ins_find(pages, span).bytes == span.bytes &&
         pages_at(pages, span.address)->address == span.address &&
         mapping_end(pages_at(pages, span_end(span) - 1)) == span_end(span);
}

int stand_ins_unmap(struct pages *pages, struct span span) {
  struct span first = {0};
  struct span last = {0};
  bool is_whole = is_whole_pages(pages, span) && stand_in_around(pages, span.address, &first) &&
                  stand_in_around(pages, span_end(span) - 1, &last) &&
                  span_hull(first, last).bytes == span.bytes;
  return is_whole ? unmap(pages, span) : STATUS_INVALID;
}

int stand_ins_grant(struct pages *pages, struct span span, uint64_t devices, struct access access) {
  int status = is_whole_pages(pages, span) ? pages_grant_as(pages, span, &access) : STATUS_INVALID;
  if (status != STATUS_OK) return status;
  PAGES_EACH (mapping, pages, span) {
    mapping->access.readers = (mapping->access.readers & ~devices) | access.readers;
    mapping->access.writers = (mapping->access.writers & ~devices) | access.writers;
  }
  return status;
}

int stand_in_retain(struct pages *pages, uint64_t address, uint64_t *handle) {
  const struct mapping *mapping = pages_at(pages, address);
  if (!mapping || !mapping->page->stand_in) return STATUS_DECLINED;
  mapping->page->stand_in->references++;
  *handle = handle_of(mapping->page->stand_in);
  return STATUS_OK;
}

int stand_in_release(struct pages *pages, uint64_t handle) {
  struct stand_in *stand_in = stand_in_of(pages, handle);
  if (!stand_in) return STATUS_DECLINED;
  stand_in->references--;
  stand_in_end_if_unused(pages, stand_in);
  return STATUS_OK;
}

bool stand_in_around(const struct pages *pages, uint64_t address, struct span *whole) {
  const struct mapping *mapping = pages_at(pages, address);
  const struct stand_in *stand_in = mapping ? mapping->page->stand_in : NULL;
  if (!stand_in) return false;
  *whole = (struct span){mapping->address, stand_in->bytes};
  for (struct page *const *page = stand_in->pages; *page != mapping->page; page++)
    whole->address -= (*page)->bytes;
  return true;
}

static bool free_record(void *stand_in, void *unused) {
  (void)unused;
  free(stand_in);
  return true;
}

void stand_ins_destroy(struct pages *pages) {
  hash_table_sweep(&pages->stand_ins, free_record, NULL);
  hash_table_destroy(&pages->stand_ins);
}
