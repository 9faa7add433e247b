/* Replacing pages that are in use, with their contents: one page by shorter ones, for compacting,
 * or many by one long page, for an export or a loan. The device is paused. */
#include "pool/pages/pages.h"

/* A live block must not be left without its page, so a failed map or unmap is tried again this
 * often, 1 ms apart. */
enum { RESTORE_TRIES = 10000 };

static bool tries_again(const struct budget *budget, int *tries) {
  budget->backend->sleep(budget->device, MILLISECOND);
  return ++*tries < RESTORE_TRIES;
}

static int restore(const struct pages *pages, struct page *page, struct frame *frame) {
  int status = STATUS_OK;
  for (int tries = 0; (status = page_show(pages, page, frame)) != STATUS_OK;)
    if (!tries_again(pages->budget, &tries)) break;
  return status;
}

/* Maps the new pages at their parts' addresses plus `offset`, and grants them. Returns how many it
 * has mapped. */
static size_t map_parts(const struct budget *budget, struct page *const *new,
                        const struct span *parts, size_t count, uint64_t offset, int *status) {
  size_t mapped = 0;
  while (*status == STATUS_OK && mapped < count) {
    uint64_t address = parts[mapped].address + offset;
    *status = budget->backend->map(budget->device, address, new[mapped]->bytes,
                                   new[mapped]->shown->handle);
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

static int copy_parts(const struct budget *budget, const struct span *parts, size_t count,
                      uint64_t offset) {
  const struct backend *backend = budget->backend;
  struct queue channel;
  int status = backend->channel_open(budget->device, TO_CARD, &channel);
  if (status != STATUS_OK) return status;
  for (size_t i = 0; status == STATUS_OK && i < count; i++)
    status = backend->copy(channel, parts[i].address + offset, parts[i].address, parts[i].bytes);
  int ended = backend->channel_wait(channel);
  return status == STATUS_OK ? ended : status;
}

/* The new pages are filled at `staging`, so the old page stays mapped until they are ready. */
static int exchange(struct pages *pages, const struct mapping *old, struct page *const *new,
                    const struct span *parts, size_t count) {
  const struct budget *budget = pages->budget;
  uint64_t offset = pages->staging - old->address;
  struct frame *frame = old->page->shown;
  int status = STATUS_OK;
  size_t mapped = map_parts(budget, new, parts, count, offset, &status);
  if (status == STATUS_OK) status = copy_parts(budget, parts, count, offset);
  if (!unmap_parts(budget, parts, mapped, offset)) pages->staging = 0;
  if (status != STATUS_OK) return status;
  status = page_hide(pages, old->page);
  mapped = map_parts(budget, new, parts, count, 0, &status);
  if (status == STATUS_OK) return status;
  int restored = unmap_parts(budget, parts, mapped, 0) ? restore(pages, old->page, frame) : status;
  if (restored != STATUS_OK)
    budget->backend->paging_failed(budget->device, "map a page again after compacting", restored);
  return status;
}

static int replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                   size_t count, enum place place) {
  struct page *new[PAGE_BYTES_MAX / SLOT_BYTES] = {0};
  size_t created = 0;
  int status = pages->staging && mapping->page->shown ? STATUS_OK : STATUS_DECLINED;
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
    new[i]->mappings->is_granted = true;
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

int pages_replace(struct pages *pages, struct mapping *mapping, const struct span *parts,
                  size_t count, enum place place) {
  lock(&pages->map_lock);
  int status = replace(pages, mapping, parts, count, place);
  unlock(&pages->map_lock);
  return status;
}

/* A page that is not shown has no contents. */
static int copy_frames(struct pages *pages, struct page *const *old, size_t count,
                       struct frame *to) {
  const struct backend *backend = pages->budget->backend;
  struct queue channel;
  int status = frame_open_window(&pages->frames, to);
  if (status == STATUS_OK) status = backend->channel_open(pages->budget->device, TO_CARD, &channel);
  if (status != STATUS_OK) return status;
  uint64_t offset = 0;
  for (size_t i = 0; status == STATUS_OK && i < count; offset += old[i++]->bytes) {
    struct frame *from = old[i]->shown;
    if (from && (status = frame_open_window(&pages->frames, from)) == STATUS_OK)
      status = backend->copy(channel, to->window + offset, from->window, from->bytes);
  }
  int ended = backend->channel_wait(channel);
  return status == STATUS_OK ? ended : status;
}

static int hide(const struct pages *pages, struct page *page) {
  int status = STATUS_OK;
  for (int tries = 0; (status = page_hide(pages, page)) != STATUS_OK;)
    if (!tries_again(pages->budget, &tries)) break;
  return status;
}

int pages_join(struct pages *pages, struct page *const *old, size_t count, struct page *whole) {
  const struct budget *budget = pages->budget;
  struct frame *frame = whole->shown;
  int status = copy_frames(pages, old, count, frame);
  if (status != STATUS_OK) return status;
  pages->watcher->before_unmapping(pages);
  for (size_t i = 0; status == STATUS_OK && i < count; i++) status = hide(pages, old[i]);
  whole->shown = NULL;
  while (old[0]->mappings) {
    struct span span = {old[0]->mappings->address, whole->bytes};
    struct access access = {0};
    for (uint64_t address = span.address; address < span_end(span);) {
      struct mapping *mapping = pages_at(pages, address);
      access.readers |= mapping->access.readers;
      access.writers |= mapping->access.writers;
      address += pages_unlink(pages, mapping)->bytes;
    }
    pages_link(pages, whole, span.address);
    whole->mappings->access = access;
  }
  if (status == STATUS_OK) status = restore(pages, whole, frame);
  if (status != STATUS_OK)
    budget->backend->paging_failed(budget->device, "map memory again after joining it", status);
  return STATUS_OK;
}
