/* Pages and mappings. Tenancies are kept on the page, so they are seen through every mapping. */
#include "tests/unit/pool/model.h"

#include <stdlib.h>
#include <string.h>

static struct model_slot *slot_at(struct model *model, uint64_t address) {
  if ((address - MODEL_WINDOWS) / SLOT_BYTES < model->window_slot_count)
    return &model->window_slots[(address - MODEL_WINDOWS) / SLOT_BYTES];
  require(address - MODEL_ARENA < model->reserved, "addresses lie in the reservation");
  return &model->slots[(address - MODEL_ARENA) / SLOT_BYTES];
}

static struct model_page *page_of(struct model *model, uint64_t handle) {
  require(handle - 1 < model->page_count && model->pages[handle - 1].bytes,
          "only a page that exists and is mapped is used");
  return &model->pages[handle - 1];
}

static void forget_retired(struct model_page *page) {
  for (size_t i = page->count; i-- > 0;) {
    const struct tenancy *old = &page->tenancies[i];
    if (old->stream && old->stream->done >= old->position)
      page->tenancies[i] = page->tenancies[--page->count];
  }
}

/* The part of [*address, end) on its first page. Moves `*address` past it. */
static struct model_page *next_part(struct model *model, uint64_t *address, uint64_t end,
                                    struct tenancy *part) {
  const struct model_slot *slot = slot_at(model, *address);
  struct model_page *page = page_of(model, slot->page);
  require(slot->granted, "a block lies on granted pages");
  *part = (struct tenancy){.mapping = slot->start,
                           .from = *address - slot->start,
                           .to = lesser(end - slot->start, page->bytes)};
  *address = slot->start + part->to;
  forget_retired(page);
  return page;
}

void model_occupy(struct model *model, uint64_t address, uint64_t bytes,
                  const struct stream *user) {
  require(address % BLOCK_ALIGNMENT == 0, "blocks are aligned");
  for (uint64_t end = address + bytes; address < end;) {
    struct tenancy part;
    struct model_page *page = next_part(model, &address, end, &part);
    for (size_t i = 0; i < page->count; i++) {
      const struct tenancy *old = &page->tenancies[i];
      if (old->to <= part.from || part.to <= old->from) continue;
      require(old->stream, "no two live blocks overlap");
      require(user && user->behind.at[old->stream->number] >= old->position,
              "no range is reused ahead of its fence");
    }
    page->tenancies = model_extend(page->tenancies, page->count, &page->capacity, sizeof part);
    page->tenancies[page->count++] = part;
  }
}

void model_vacate(struct model *model, uint64_t address, uint64_t bytes,
                  const struct stream *user) {
  for (uint64_t end = address + bytes; address < end;) {
    struct tenancy part;
    struct model_page *page = next_part(model, &address, end, &part);
    /* The new fence stands for the older ones that it covers. */
    for (size_t i = page->count; i-- > 0;) {
      const struct tenancy *old = &page->tenancies[i];
      if (old->mapping == part.mapping && old->from >= part.from && old->to <= part.to &&
          (user || !old->stream))
        page->tenancies[i] = page->tenancies[--page->count];
    }
    if (!user) continue;
    part.stream = user;
    part.position = stream_position(user);
    page->tenancies[page->count++] = part;
  }
}

void model_expect_block(struct model *model, uint64_t address, uint64_t bytes) {
  for (uint64_t end = address + bytes; address < end;) {
    struct tenancy part;
    const struct model_page *page = next_part(model, &address, end, &part);
    bool found = false;
    for (const struct tenancy *own = page->tenancies; own < page->tenancies + page->count; own++)
      found |= !own->stream && own->mapping == part.mapping && own->from == part.from &&
               own->to == part.to;
    require(found, "a live block keeps its contents");
  }
}

static void part_twins(struct model *model, struct model_page *page) {
  if (page->twin) model->pages[page->twin - 1].twin = 0;
  page->twin = 0;
}

/* Of two twins, the one that is mapped where their contents belong keeps them. */
static void settle_twins(struct model *model, struct model_page *page, uint64_t address) {
  if (!page->twin) return;
  bool is_theirs = false;
  for (size_t i = 0; i < page->count; i++) is_theirs |= page->tenancies[i].mapping == address;
  (is_theirs ? &model->pages[page->twin - 1] : page)->count = 0;
  part_twins(model, page);
}

/* The tenancies stand for the contents. Unless the copy is between two windows, the new page will
 * be mapped where it came from. */
int model_copy(struct queue channel, uint64_t to, uint64_t from, uint64_t bytes) {
  struct model *model = ((struct context *)channel.context)->model;
  uint64_t handles[] = {slot_at(model, from)->page, slot_at(model, to)->page};
  bool is_move = from >= MODEL_WINDOWS;
  require(model->paused, "pages are copied only during a pause");
  if (model_refuses(model, CALL_COPY)) return MODEL_ERROR;
  struct tenancy source;
  struct tenancy target;
  uint64_t start = from;
  struct model_page *old = next_part(model, &from, from + bytes, &source);
  struct model_page *new = next_part(model, &to, to + bytes, &target);
  require(from == start + bytes && !target.from && target.to == new->bytes,
          "a copy fills one page from another");
  require(!is_move || old->mappings == 1, "a page is unmapped before it moves");
  if (is_move) {
    part_twins(model, old);
    part_twins(model, new);
    new->count = 0;
    old->twin = handles[1];
    new->twin = handles[0];
  }
  for (size_t i = 0; i < old->count; i++) {
    struct tenancy part = old->tenancies[i];
    if (part.to <= source.from || part.from >= source.to) continue;
    new->tenancies = model_extend(new->tenancies, new->count, &new->capacity, sizeof part);
    new->tenancies[new->count++] =
        (struct tenancy){is_move ? part.mapping : start, minus(part.from, source.from),
                         lesser(part.to, source.to) - source.from, NULL, 0};
  }
  return STATUS_OK;
}

uint64_t model_pinned_slots(struct model *model) {
  uint64_t slots = 0;
  for (struct model_page *page = model->pages; page < model->pages + model->page_count; page++) {
    forget_retired(page);
    uint64_t pinned = 0;
    for (size_t i = 0; !page->on_host && i < page->count; i++)
      for (uint64_t slot = page->tenancies[i].from / SLOT_BYTES;
           slot * SLOT_BYTES < page->tenancies[i].to; slot++)
        pinned |= UINT64_C(1) << slot;
    slots += (uint64_t)__builtin_popcountll(pinned);
  }
  return slots * SLOT_BYTES;
}

uint64_t model_pinned_pages(struct model *model, bool on_host) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < model->page_count; i++) {
    struct model_page *page = &model->pages[i];
    forget_retired(page);
    if (page->count && page->on_host == on_host) bytes += page->bytes;
  }
  return bytes;
}

static uint64_t reserve_window(struct model *model, uint64_t bytes) {
  uint64_t base = MODEL_WINDOWS + model->window_slot_count * SLOT_BYTES;
  for (uint64_t at = 0; at < bytes; at += SLOT_BYTES) {
    model->window_slots = model_extend(model->window_slots, model->window_slot_count,
                                       &model->window_slot_capacity, sizeof *model->window_slots);
    model->window_slots[model->window_slot_count++] = (struct model_slot){0};
  }
  model->windows++;
  return base;
}

void model_unreserve(void *device, uint64_t base, uint64_t bytes) {
  for (uint64_t at = base; at < base + bytes; at += SLOT_BYTES)
    require(!slot_at(device, at)->page, "only unmapped addresses are given back");
  ((struct model *)device)->windows--;
}

int model_reserve(void *device, uint64_t bytes, uint64_t *base) {
  struct model *model = device;
  if (model_refuses(model, CALL_RESERVE)) return STATUS_FULL;
  if (model->reserved) {
    *base = reserve_window(model, bytes);
    return STATUS_OK;
  }
  model->slots = reallocarray(NULL, bytes / SLOT_BYTES, sizeof *model->slots);
  require(model->slots, "the host has memory for the model");
  memset(model->slots, 0, bytes / SLOT_BYTES * sizeof *model->slots);
  model->reserved = bytes;
  *base = MODEL_ARENA;
  return STATUS_OK;
}

int model_page_create(void *device, uint64_t bytes, bool on_host, uint32_t traits,
                      uint64_t *handle) {
  (void)traits;
  struct model *model = device;
  require(bytes && bytes % SLOT_BYTES == 0, "a page is a multiple of 2 MiB");
  if (model_refuses(model, CALL_PAGE_CREATE) ||
      bytes > (on_host ? model->host - model->spilled : model_room(model)))
    return STATUS_FULL;
  if (!model->unused_page) {
    model->pages =
        model_extend(model->pages, model->page_count, &model->page_capacity, sizeof *model->pages);
    model->pages[model->page_count++] = (struct model_page){0};
    model->unused_page = model->page_count;
  }
  *handle = model->unused_page;
  struct model_page *page = &model->pages[*handle - 1];
  model->unused_page = page->next_unused;
  page->bytes = bytes;
  page->on_host = on_host;
  *(on_host ? &model->spilled : &model->held) += bytes;
  return STATUS_OK;
}

int model_page_release(void *device, uint64_t handle) {
  struct model *model = device;
  struct model_page *page = page_of(model, handle);
  require(!page->mappings, "a page goes back only with its last mapping");
  if (model_refuses(model, CALL_PAGE_RELEASE)) return MODEL_ERROR;
  *(page->on_host ? &model->spilled : &model->held) -= page->bytes;
  part_twins(model, page);
  page->bytes = page->count = 0;
  page->next_unused = model->unused_page;
  model->unused_page = handle;
  return STATUS_OK;
}

int model_map(void *device, uint64_t address, uint64_t bytes, uint64_t handle) {
  struct model *model = device;
  struct model_page *page = page_of(model, handle);
  require(bytes == page->bytes && address % SLOT_BYTES == 0, "pages are mapped whole and aligned");
  if (model_refuses(model, CALL_MAP)) return STATUS_FULL;
  for (uint64_t at = address; at < address + bytes; at += SLOT_BYTES) {
    require(!slot_at(model, at)->page, "nothing is mapped over a mapping");
    *slot_at(model, at) = (struct model_slot){.start = address, .page = (uint32_t)handle};
  }
  if (address < MODEL_WINDOWS) settle_twins(model, page, address);
  page->mappings++;
  return STATUS_OK;
}

static struct model_page *whole_page(struct model *model, uint64_t address, uint64_t end) {
  const struct model_slot *slot = slot_at(model, address);
  struct model_page *page = page_of(model, slot->page);
  require(slot->start == address && address + page->bytes <= end, "calls cover whole pages");
  return page;
}

int model_grant(void *device, uint64_t address, uint64_t bytes) {
  require(bytes, "no call covers nothing");
  if (model_refuses(device, CALL_GRANT)) return STATUS_FULL;
  for (uint64_t end = address + bytes; address < end;)
    for (uint64_t last = address + whole_page(device, address, end)->bytes; address < last;
         address += SLOT_BYTES)
      slot_at(device, address)->granted = true;
  return STATUS_OK;
}

int model_unmap(void *device, uint64_t address, uint64_t bytes) {
  require(bytes, "no call covers nothing");
  if (model_refuses(device, CALL_UNMAP)) return MODEL_ERROR;
  for (uint64_t end = address + bytes; address < end;) {
    struct model_page *page = whole_page(device, address, end);
    forget_retired(page);
    for (size_t i = 0; i < page->count; i++)
      require(page->tenancies[i].mapping != address || ((struct model *)device)->paused,
              "nothing is unmapped while live or ahead of its fence");
    page->mappings--;
    for (uint64_t last = address + page->bytes; address < last; address += SLOT_BYTES)
      *slot_at(device, address) = (struct model_slot){0};
  }
  return STATUS_OK;
}
