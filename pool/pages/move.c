/* Other pages take the place of one that is in use, with its contents. The device is paused. */
#include "pool/pages/pages.h"

/* A live block must not be left without its page, so putting that back is tried for long. */
enum { RESTORE_TRIES = 10000 };

static int map_and_grant(const struct budget *budget, const struct mapping *mapping,
                         uint64_t handle, bool *is_mapped) {
  const struct backend *backend = budget->backend;
  uint64_t bytes = mapping->page->bytes;
  int status =
      *is_mapped ? STATUS_OK : backend->map(budget->device, mapping->address, bytes, handle);
  *is_mapped = status == STATUS_OK;
  if (!*is_mapped) return status;
  return mapping->page->stand_in
             ? backend->grant_as(budget->device, mapping->address, bytes, mapping->access)
             : backend->grant(budget->device, mapping->address, bytes);
}

static bool tries_again(const struct budget *budget, int *tries) {
  budget->backend->sleep(budget->device, MILLISECOND);
  return ++*tries < RESTORE_TRIES;
}

void page_restore(const struct budget *budget, const struct page *page, bool other_is_mapped) {
  int tries = 0;
  bool is_mapped = false;
  while (other_is_mapped &&
         budget->backend->unmap(budget->device, page->mappings->address, page->bytes) != STATUS_OK)
    if (!tries_again(budget, &tries)) return;
  while (map_and_grant(budget, page->mappings, page->frame.handle, &is_mapped) != STATUS_OK)
    if (!tries_again(budget, &tries)) return;
}

bool page_remap(const struct budget *budget, const struct page *page, uint64_t handle) {
  if (budget->backend->unmap(budget->device, page->mappings->address, page->bytes) != STATUS_OK)
    return false;
  bool is_mapped = false;
  if (map_and_grant(budget, page->mappings, handle, &is_mapped) == STATUS_OK) return true;
  page_restore(budget, page, is_mapped);
  return false;
}

void page_trade_frames(struct page *page, struct page *other) {
  struct frame frame = page->frame;
  enum place place = page->place;
  page->frame = other->frame;
  page->place = other->place;
  other->frame = frame;
  other->place = place;
}

void page_part(const struct budget *budget, struct page *page) {
  if (!page->partner) return;
  const struct page *on_host = page->place == PLACE_HOST ? page : page->partner;
  if (on_host->mappings) page_restore(budget, on_host, true);
  page->partner->partner = NULL;
  page->partner = NULL;
}

/* Maps the new pages at their places in a page that starts at `base`, and grants them. Returns how
 * many it has mapped. */
static size_t map_parts(const struct budget *budget, struct page *const *new,
                        const struct span *parts, size_t count, uint64_t offset, int *status) {
  size_t mapped = 0;
  while (*status == STATUS_OK && mapped < count) {
    uint64_t address = parts[mapped].address + offset;
    *status = budget->backend->map(budget->device, address, new[mapped]->bytes,
                                   new[mapped]->frame.handle);
    if (*status == STATUS_OK)
      *status = budget->backend->grant(budget->device, address, new[mapped++]->bytes);
  }
  return mapped;
}

static bool unmap_parts(const struct budget *budget, const struct span *parts, size_t count,
                        uint64_t offset) {
  int tries = 0;
  for (const struct span *part = parts; part < parts + count; part++)
    while (budget->backend->unmap(budget->device, part->address + offset, part->bytes) != STATUS_OK)
      if (!tries_again(budget, &tries)) return false;
  return true;
}

/* The new pages are filled at a spare address, so the old one is away only for their mapping. */
static int exchange(struct pages *pages, const struct mapping *old, struct page *const *new,
                    const struct span *parts, size_t count) {
  const struct budget *budget = pages->budget;
  const struct backend *backend = budget->backend;
  uint64_t offset = pages->staging - old->address;
  int status = STATUS_OK;
  size_t mapped = map_parts(budget, new, parts, count, offset, &status);
  for (size_t i = 0; status == STATUS_OK && i < count; i++)
    status =
        backend->copy(budget->device, parts[i].address + offset, parts[i].address, parts[i].bytes);
  if (!unmap_parts(budget, parts, mapped, offset)) pages->staging = 0;
  if (status == STATUS_OK) status = backend->unmap(budget->device, old->address, old->page->bytes);
  if (status != STATUS_OK) return status;
  mapped = map_parts(budget, new, parts, count, 0, &status);
  if (status != STATUS_OK && unmap_parts(budget, parts, mapped, 0))
    page_restore(budget, old->page, false);
  return status;
}

int pages_replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                  size_t count, enum place place) {
  struct page *new[PAGE_BYTES_MAX / SLOT_BYTES] = {0};
  size_t created = 0;
  int status = pages->staging ? STATUS_OK : STATUS_DECLINED;
  while (status == STATUS_OK && created < count &&
         (status = page_create(pages, parts[created].bytes, place, 0, &new[created])) == STATUS_OK)
    created++;
  if (status == STATUS_OK) status = exchange(pages, mapping, new, parts, count);
  if (status != STATUS_OK) {
    while (created) (void)page_release(pages, new[--created]);
    return status;
  }
  struct page *old = pages_unlink(pages, mapping);
  uint64_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    pages_link(pages, new[i], parts[i].address);
    kept += parts[i].bytes;
  }
  gauge_sub(&pages->spare[old->place], old->bytes);
  gauge_add(&pages->spare[place], kept);
  pages->split_off += old->bytes - kept;
  gauge_add(&pages->spare_slots,
            (place == PLACE_CARD ? kept : 0) - (old->place == PLACE_CARD ? old->bytes : 0));
  budget_confirm(pages->budget, place == PLACE_CARD ? kept : 0);
  budget_note_return(pages->budget, page_release(pages, old));
  return STATUS_OK;
}
