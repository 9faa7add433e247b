#include "pool/pages/frames.h"

void frames_init(struct frames *frames, struct budget *budget) {
  *frames = (struct frames){.budget = budget};
  slab_init(&frames->records, sizeof(struct frame));
  for (int place = 0; place < PLACES; place++) list_init(&frames->spares[place]);
  list_init(&frames->orphans);
}

void frames_destroy(struct frames *frames) { slab_destroy(&frames->records); }

static struct frame *unlist(struct frames *frames, struct frame *spare) {
  list_remove(&spare->member);
  gauge_sub(&frames->spare_bytes[spare->place], spare->bytes);
  return spare;
}

struct frame *frame_reuse(struct frames *frames, enum place place, uint64_t bytes,
                          uint32_t traits) {
  const struct link *spares = &frames->spares[place];
  for (struct link *link = spares->previous; link != spares; link = link->previous) {
    struct frame *spare = OWNER(link, struct frame, member);
    if (spare->bytes == bytes && !spare->was_lent &&
        (place == PLACE_HOST || spare->traits == traits))
      return unlist(frames, spare);
  }
  return NULL;
}

/* The host is asked for each frame, since other processes may be taking the same memory. */
static bool charge(struct frames *frames, enum place place, uint64_t bytes, uint64_t headroom) {
  struct budget *budget = frames->budget;
  if (place == PLACE_CARD) return budget_charge(budget, bytes, headroom);
  if (budget_charge_host(budget, bytes)) return true;
  (void)frames_release_spares(frames, PLACE_HOST, 0, 0);
  return budget_charge_host(budget, bytes);
}

static void refund(struct budget *budget, enum place place, uint64_t bytes) {
  (place == PLACE_CARD ? budget_refund : budget_refund_host)(budget, bytes);
}

int frame_take(struct frames *frames, enum place place, uint64_t bytes, uint32_t traits,
               uint64_t headroom, struct frame **frame) {
  struct budget *budget = frames->budget;
  if ((*frame = frame_reuse(frames, place, bytes, traits))) return STATUS_OK;
  if (!slab_reserve(&frames->records, 1) || !charge(frames, place, bytes, headroom))
    return STATUS_FULL;
  uint64_t handle = 0;
  int status =
      budget->backend->page_create(budget->device, bytes, place == PLACE_HOST, traits, &handle);
  if (status != STATUS_OK) {
    refund(budget, place, bytes);
    return status;
  }
  *frame = slab_take(&frames->records);
  **frame = (struct frame){.handle = handle, .bytes = bytes, .traits = traits, .place = place};
  return STATUS_OK;
}

int frame_open_window(const struct frames *frames, struct frame *frame) {
  const struct backend *backend = frames->budget->backend;
  void *device = frames->budget->device;
  int status = STATUS_OK;
  if (frame->is_open) return status;
  if (!frame->window) {
    uint64_t window = 0;
    if ((status = backend->reserve(device, frame->bytes, &window)) != STATUS_OK) return status;
    if ((status = backend->map(device, window, frame->bytes, frame->handle)) != STATUS_OK) {
      backend->unreserve(device, window, frame->bytes);
      return status;
    }
    frame->window = window;
  }
  struct access own = {.writers = frames->budget->settings.own_access};
  status = backend->grant_as(device, frame->window, frame->bytes, own);
  frame->is_open = status == STATUS_OK;
  return status;
}

void frame_keep(struct frames *frames, struct frame *frame) {
  frame->freed_at = budget_time(frames->budget);
  list_append(&frames->spares[frame->place], &frame->member);
  gauge_add(&frames->spare_bytes[frame->place], frame->bytes);
}

uint64_t frame_release(struct frames *frames, struct frame *frame) {
  struct budget *budget = frames->budget;
  const struct backend *backend = budget->backend;
  if (frame->window && backend->unmap(budget->device, frame->window, frame->bytes) == STATUS_OK) {
    backend->unreserve(budget->device, frame->window, frame->bytes);
    frame->window = 0;
  }
  if (frame->window || backend->page_release(budget->device, frame->handle) != STATUS_OK) {
    list_append(&frames->orphans, &frame->member);
    return 0;
  }
  uint64_t on_card = frame->place == PLACE_CARD ? frame->bytes : 0;
  refund(budget, frame->place, frame->bytes);
  slab_give(&frames->records, frame);
  return on_card;
}

uint64_t frames_release_spares(struct frames *frames, enum place place, uint64_t keep,
                               uint32_t age) {
  uint64_t released = 0;
  LIST_EACH (link, &frames->spares[place]) {
    struct frame *spare = OWNER(link, struct frame, member);
    if (gauge_read(&frames->spare_bytes[place]) <= keep ||
        budget_time(frames->budget) - spare->freed_at < age)
      break;
    released += frame_release(frames, unlist(frames, spare));
  }
  return released;
}

uint64_t frames_release_orphans(struct frames *frames) {
  uint64_t released = 0;
  struct link *orphans = &frames->orphans;
  for (struct link *last = orphans->previous, *link = orphans; link != last;) {
    list_remove(link = orphans->next);
    released += frame_release(frames, OWNER(link, struct frame, member));
  }
  return released;
}
