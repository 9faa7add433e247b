/* The pages that the program creates and maps itself, with the driver's own handles. */
#include "pool/pages/pages.h"

static void end_if_unused(struct pages *pages, struct page *page) {
  struct budget *budget = pages->budget;
  if (page->stand_in) {
    stand_in_end_if_unused(pages, page->stand_in);
    return;
  }
  if (page->users || page->mappings) return;
  pages->live -= page->bytes;
  pages->frees++;
  budget_note_end(budget, page->handle, page->bytes, page->tag);
  budget_return(budget, page->bytes);
  list_remove(&page->member);
  slab_give(&pages->records, page);
}

/* If the host has no memory, the reference goes uncounted. */
static void add_reference(struct pages *pages, struct page *page) {
  if (!page->users) {
    if (hash_table_get(&pages->handles, page->handle) || !hash_table_reserve(&pages->handles))
      return;
    hash_table_put(&pages->handles, page->handle, page);
  }
  page->users++;
}

void pages_adopt(struct pages *pages, const struct forwarded *allocation) {
  if (!slab_reserve(&pages->records, 1)) {
    budget_refund(pages->budget, allocation->bytes);
    return;
  }
  struct page *page = slab_take(&pages->records);
  *page = (struct page){.handle = allocation->key,
                        .bytes = allocation->bytes,
                        .is_programs = true,
                        .tag = allocation->tag};
  list_append(&pages->programs, &page->member);
  pages->live += page->bytes;
  pages->allocations++;
  add_reference(pages, page);
  end_if_unused(pages, page);
}

void pages_note_map(struct pages *pages, uint64_t address, uint64_t handle) {
  struct page *page = hash_table_get(&pages->handles, handle);
  if (!page || (address | page->bytes) % SLOT_BYTES) return;
  pages_note_unmap(pages, address, page->bytes); /* another thread may be yet to report that */
  if (pages_reserve_mapping(pages, address, page->bytes)) pages_link(pages, page, address);
}

void pages_note_unmap(struct pages *pages, uint64_t address, uint64_t bytes) {
  for (uint64_t end = address + bytes; address < end && !list_is_empty(&pages->programs);) {
    struct mapping *mapping = pages_at(pages, address);
    address = mapping ? mapping_end(mapping) : address + SLOT_BYTES;
    if (mapping && mapping->page->is_programs) end_if_unused(pages, pages_unlink(pages, mapping));
  }
}

/* The driver gives out the handle with which the page was mapped. */
void pages_note_retain(struct pages *pages, uint64_t address) {
  const struct mapping *mapping = pages_at(pages, address);
  if (mapping && mapping->page->is_programs && !mapping->page->stand_in)
    add_reference(pages, mapping->page);
}

/* Under the lock, because the driver may give the handle to another thread at once. */
int pages_release(struct pages *pages, uint64_t handle) {
  struct page *page = hash_table_get(&pages->handles, handle);
  int status =
      page ? pages->budget->backend->page_release(pages->budget->device, handle) : STATUS_DECLINED;
  if (status != STATUS_OK) return status;
  if (!--page->users) (void)hash_table_remove(&pages->handles, handle);
  end_if_unused(pages, page);
  return STATUS_OK;
}

void pages_count_tags(const struct pages *pages, uint64_t live[BLOCK_TAGS]) {
  for (struct link *link = pages->programs.next; link != &pages->programs; link = link->next) {
    const struct page *page = OWNER(link, struct page, member);
    live[page->tag] += page->bytes;
  }
}
