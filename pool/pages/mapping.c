/* A page's mappings: their records, and the driver's calls that map, grant and unmap them. */
#include "pool/pages/pages.h"

bool pages_reserve_mapping(struct pages *pages, uint64_t address, uint64_t bytes) {
  lock(&pages->lock);
  bool is_covered = page_table_cover(&pages->table, address, bytes);
  unlock(&pages->lock);
  return is_covered && slab_reserve(&pages->mapping_records, 1);
}

void pages_link(struct pages *pages, struct page *page, uint64_t address) {
  lock(&pages->lock);
  struct mapping *mapping = page->first.page ? slab_take(&pages->mapping_records) : &page->first;
  *mapping = (struct mapping){
      .next = page->mappings, .page = page, .address = address, .is_mapped = page->shown};
  page->mappings = mapping;
  page_table_fill(&pages->table, address, page->bytes, mapping);
  if (page->movable) pages->watcher->linked(pages, mapping);
  unlock(&pages->lock);
}

struct page *pages_unlink(struct pages *pages, struct mapping *mapping) {
  struct page *page = mapping->page;
  lock(&pages->lock);
  if (page->movable) pages->watcher->unlinking(pages, mapping);
  page_table_fill(&pages->table, mapping->address, page->bytes, NULL);
  struct mapping **place = &page->mappings;
  while (*place != mapping) place = &(*place)->next;
  *place = mapping->next;
  mapping->page = NULL;
  unlock(&pages->lock);
  if (mapping != &page->first) slab_give(&pages->mapping_records, mapping);
  return page;
}

int pages_map(struct pages *pages, struct page *page, uint64_t address) {
  const struct budget *budget = pages->budget;
  if (!pages_reserve_mapping(pages, address, page->bytes)) return STATUS_FULL;
  int status = page->shown
                   ? budget->backend->map(budget->device, address, page->bytes, page->shown->handle)
                   : STATUS_OK;
  if (status != STATUS_OK) return status;
  /* Another thread may be yet to report that it has unmapped a page of the driver's there. */
  if (page->is_programs) pages_note_unmap(pages, address, page->bytes);
  pages_link(pages, page, address);
  return STATUS_OK;
}

/* The next stretch of a span of whole pages that the driver has mapped; or none, of length 0. */
static struct span next_mapped(const struct pages *pages, uint64_t address, uint64_t end) {
  while (address < end && !pages_at(pages, address)->is_mapped)
    address = mapping_end(pages_at(pages, address));
  uint64_t last = address;
  while (last < end && pages_at(pages, last)->is_mapped) last = mapping_end(pages_at(pages, last));
  return (struct span){address, last - address};
}

int pages_grant_as(struct pages *pages, struct span span, const struct access *access) {
  const struct budget *budget = pages->budget;
  const struct backend *backend = budget->backend;
  int status = STATUS_OK;
  for (struct span run = {span.address, 0};
       status == STATUS_OK && (run = next_mapped(pages, span_end(run), span_end(span))).bytes;)
    status = access ? backend->grant_as(budget->device, run.address, run.bytes, *access)
                    : backend->grant(budget->device, run.address, run.bytes);
  return status;
}

int pages_grant(struct pages *pages, struct span span) {
  lock(&pages->map_lock);
  int status = pages_grant_as(pages, span, NULL);
  PAGES_EACH (mapping, pages, span) mapping->is_granted |= status == STATUS_OK;
  unlock(&pages->map_lock);
  return status;
}

int pages_unmap(struct pages *pages, struct span span) {
  const struct budget *budget = pages->budget;
  if (pages->watcher) pages->watcher->before_unmapping(pages);
  for (struct span run = {span.address, 0};
       (run = next_mapped(pages, span_end(run), span_end(span))).bytes;) {
    int status = budget->backend->unmap(budget->device, run.address, run.bytes);
    if (status != STATUS_OK) return status;
    PAGES_EACH (mapping, pages, run) mapping->is_mapped = false;
  }
  return STATUS_OK;
}

static int grant_again(const struct budget *budget, const struct mapping *mapping) {
  uint64_t bytes = mapping->page->bytes;
  if (!mapping->page->stand_in)
    return budget->backend->grant(budget->device, mapping->address, bytes);
  struct access access = {mapping->access.readers, mapping->access.writers, 0};
  return access.readers | access.writers
             ? budget->backend->grant_as(budget->device, mapping->address, bytes, access)
             : STATUS_OK;
}

int page_show(const struct pages *pages, struct page *page, struct frame *frame) {
  const struct budget *budget = pages->budget;
  for (struct mapping *mapping = page->mappings; mapping; mapping = mapping->next) {
    int status = mapping->is_mapped ? STATUS_OK
                                    : budget->backend->map(budget->device, mapping->address,
                                                           page->bytes, frame->handle);
    mapping->is_mapped = status == STATUS_OK;
    if (status == STATUS_OK) status = grant_again(budget, mapping);
    if (status != STATUS_OK) return status;
  }
  page->shown = frame;
  return STATUS_OK;
}

int page_hide(const struct pages *pages, struct page *page) {
  const struct budget *budget = pages->budget;
  page->shown = NULL;
  for (struct mapping *mapping = page->mappings; mapping; mapping = mapping->next) {
    int status = mapping->is_mapped
                     ? budget->backend->unmap(budget->device, mapping->address, page->bytes)
                     : STATUS_OK;
    if (status != STATUS_OK) return status;
    mapping->is_mapped = false;
  }
  return STATUS_OK;
}
