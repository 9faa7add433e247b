/* Host pages. Making one costs 15 times as much as filling it, so once pages move, freed ones are
 * kept for a while, and a few are made ahead. Each then also has a window: a lasting second
 * address, for copies. */
#include "pool/pages/pages.h"

#include <stdlib.h>

/* Kept beyond the most that was ever in use. */
#define SPARE_MAX (256 * MIB)
enum { MADE_AHEAD = 4 };

struct spare_frame {
  struct link member;
  struct frame frame;
  uint64_t bytes;
  uint32_t freed_at;
};

int frame_open_window(const struct budget *budget, struct frame *frame, uint64_t bytes) {
  const struct backend *backend = budget->backend;
  uint64_t window = 0;
  if (frame->window) return STATUS_OK;
  int status = backend->reserve(budget->device, bytes, &window);
  if (status != STATUS_OK) return status;
  status = backend->map(budget->device, window, bytes, frame->handle);
  if (status == STATUS_OK && (status = backend->grant(budget->device, window, bytes)) != STATUS_OK)
    (void)backend->unmap(budget->device, window, bytes);
  if (status == STATUS_OK)
    frame->window = window;
  else
    backend->unreserve(budget->device, window, bytes);
  return status;
}

static int frame_release(const struct budget *budget, struct frame *frame, uint64_t bytes) {
  const struct backend *backend = budget->backend;
  if (frame->window) {
    int status = backend->unmap(budget->device, frame->window, bytes);
    if (status != STATUS_OK) return status;
    backend->unreserve(budget->device, frame->window, bytes);
    frame->window = 0;
  }
  return backend->page_release(budget->device, frame->handle);
}

static void forget(struct pages *pages, struct spare_frame *spare) {
  list_remove(&spare->member);
  gauge_sub(&pages->spare_frame_bytes, spare->bytes);
  free(spare);
}

void frames_release(struct pages *pages, uint64_t keep, uint32_t age) {
  LIST_EACH (link, &pages->spare_frames) {
    struct spare_frame *spare = OWNER(link, struct spare_frame, member);
    if (gauge_read(&pages->spare_frame_bytes) <= keep ||
        budget_time(pages->budget) - spare->freed_at < age)
      return;
    if (frame_release(pages->budget, &spare->frame, spare->bytes) == STATUS_OK)
      forget(pages, spare);
  }
}

int frame_take(struct pages *pages, uint64_t bytes, struct frame *frame) {
  const struct budget *budget = pages->budget;
  gauge_set(&pages->frame_in_demand, bytes);
  for (struct link *link = pages->spare_frames.previous; link != &pages->spare_frames;
       link = link->previous) {
    struct spare_frame *spare = OWNER(link, struct spare_frame, member);
    if (spare->bytes != bytes) continue;
    *frame = spare->frame;
    forget(pages, spare);
    return STATUS_OK;
  }
  /* Asked for each page, since other processes may be taking the same memory. */
  if (budget->backend->host_room(budget->device) < bytes) {
    frames_release(pages, 0, 0);
    if (budget->backend->host_room(budget->device) < bytes) return STATUS_FULL;
  }
  *frame = (struct frame){0};
  return budget->backend->page_create(budget->device, bytes, true, 0, &frame->handle);
}

int frame_give(struct pages *pages, struct frame *frame, uint64_t bytes) {
  const struct budget *budget = pages->budget;
  struct spare_frame *spare = pages->keeps_frames ? malloc(sizeof *spare) : NULL;
  if (!spare) return frame_release(budget, frame, bytes);
  *spare = (struct spare_frame){.frame = *frame, .bytes = bytes, .freed_at = budget_time(budget)};
  list_append(&pages->spare_frames, &spare->member);
  gauge_add(&pages->spare_frame_bytes, bytes);
  frames_release(
      pages, SPARE_MAX + minus(gauge_read(&budget->peak_spilled), gauge_read(&budget->spilled)), 0);
  return STATUS_OK;
}

void frames_make_ahead(struct pages *pages, pthread_mutex_t *arena_lock) {
  struct budget *budget = pages->budget;
  uint64_t bytes = atomic_exchange(&pages->frame_in_demand, 0);
  for (int made = 0; made < MADE_AHEAD && gauge_read(&budget->spilled); made++) {
    uint64_t spare = gauge_read(&pages->spare_frame_bytes);
    struct frame frame = {0};
    if (spare >= MADE_AHEAD * bytes || budget_spill_room(budget) < spare + bytes ||
        budget->backend->page_create(budget->device, bytes, true, 0, &frame.handle) != STATUS_OK)
      return;
    lock(arena_lock);
    (void)frame_give(pages, &frame, bytes);
    unlock(arena_lock);
  }
}

void frames_destroy(struct pages *pages) {
  LIST_EACH (link, &pages->spare_frames) forget(pages, OWNER(link, struct spare_frame, member));
}
