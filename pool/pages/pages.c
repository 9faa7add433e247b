#include "pool/pages/pages.h"

/* Pages on the host are short: creating one takes time by its length, and one goes back only when
 * all of it is free. */
#define HOST_PAGE (16 * MIB)

bool pages_init(struct pages *pages, struct budget *budget) {
  *pages = (struct pages){.budget = budget};
  slab_init(&pages->records, sizeof(struct page));
  slab_init(&pages->mapping_records, sizeof(struct mapping));
  list_init(&pages->all);
  lock_init(&pages->map_lock);
  lock_init(&pages->lock);
  frames_init(&pages->frames, budget);
  bool cuts_to_move = budget->settings.fits;
  pages->longest[PLACE_CARD] =
      greater(SLOT_BYTES, lesser(cuts_to_move ? MOVING_PAGE : PAGE_BYTES_MAX,
                                 round_down(budget_capacity(budget) / 64, SLOT_BYTES)));
  pages->longest[PLACE_HOST] = cuts_to_move ? pages->longest[PLACE_CARD] : HOST_PAGE;
  list_init(&pages->programs);
  return page_table_init(&pages->table);
}

void pages_destroy(struct pages *pages) {
  slab_destroy(&pages->records);
  slab_destroy(&pages->mapping_records);
  hash_table_destroy(&pages->handles);
  stand_ins_destroy(pages);
  frames_destroy(&pages->frames);
  page_table_destroy(&pages->table);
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
  bool is_new = !page->mappings;
  int status = pages_map(pages, page, *end);
  if (status != STATUS_OK) return status;
  if (is_new) count_page(pages, page, 1);
  stamp(pages, *end, page->bytes);
  *end += page->bytes;
  return STATUS_OK;
}

struct frame *page_set_frame(struct pages *pages, struct page *page, enum place place,
                             struct frame *frame) {
  struct frame *old = page->frames[place];
  uint64_t gain = (frame ? page->bytes : 0) - (old ? page->bytes : 0); /* modulo 2^64 */
  page->frames[place] = frame;
  if (place == PLACE_CARD)
    atomic_fetch_sub(&pages->budget->off_card, gain);
  else
    atomic_fetch_add(&pages->budget->spilled, gain);
  return old;
}

uint64_t page_release(struct pages *pages, struct page *page) {
  if (page->movable) pages->watcher->ending(pages, page);
  struct frame *on_card = page_set_frame(pages, page, PLACE_CARD, NULL);
  struct frame *on_host = page_set_frame(pages, page, PLACE_HOST, NULL);
  if (on_host && page->movable && !page->is_pinned)
    frame_keep(&pages->frames, on_host);
  else if (on_host)
    (void)frame_release(&pages->frames, on_host);
  atomic_fetch_sub(&pages->budget->off_card, page->bytes);
  pages->on_host -= page->place == PLACE_HOST;
  list_remove(&page->listed);
  slab_give(&pages->records, page);
  return on_card ? frame_release(&pages->frames, on_card) : 0;
}

int page_create(struct pages *pages, uint64_t bytes, enum place place, uint32_t traits,
                struct page **page) {
  bool is_away = place == PLACE_HOST && pages->budget->unmaps;
  struct frame *frame = NULL;
  if (!slab_reserve(&pages->records, 1)) return STATUS_FULL;
  int status = is_away ? STATUS_OK : frame_take(&pages->frames, place, bytes, traits, 0, &frame);
  if (status != STATUS_OK) return status;
  *page = slab_take(&pages->records);
  **page = (struct page){
      .bytes = bytes, .place = is_away ? PLACE_CARD : place, .shown = frame, .traits = traits};
  list_append(&pages->all, &(*page)->listed);
  pages->on_host += (*page)->place == PLACE_HOST;
  atomic_fetch_add(&pages->budget->off_card, bytes);
  (void)page_set_frame(pages, *page, place, frame);
  if (!pages->watcher || pages->watcher->created(pages, *page)) return STATUS_OK;
  (void)page_release(pages, *page);
  return STATUS_FULL;
}

static int add_one(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place) {
  struct page *page = NULL;
  int status = page_create(pages, bytes, place, 0, &page);
  if (status == STATUS_OK && (status = map(pages, end, page)) != STATUS_OK)
    (void)page_release(pages, page);
  return status;
}

int pages_add(struct pages *pages, uint64_t *end, uint64_t bytes, enum place place) {
  uint64_t page_bytes = pages->longest[place];
  int status = STATUS_OK;
  lock(&pages->map_lock);
  for (uint64_t last = *end + bytes; status == STATUS_OK && *end < last;) {
    page_bytes = lesser(page_bytes, last - *end);
    status = add_one(pages, end, page_bytes, place);
    /* The card's last free bytes may lie in pieces. */
    if (status == STATUS_FULL && page_bytes > SLOT_BYTES) {
      page_bytes = SLOT_BYTES;
      status = STATUS_OK;
    }
  }
  unlock(&pages->map_lock);
  return status;
}

int pages_alias(struct pages *pages, uint64_t *end, uint64_t source, uint64_t bytes) {
  int status = STATUS_OK;
  lock(&pages->map_lock);
  for (uint64_t last = source + bytes; status == STATUS_OK && source < last;) {
    struct page *page = pages_at(pages, source)->page;
    status = map(pages, end, page);
    source += page->bytes;
  }
  unlock(&pages->map_lock);
  return status;
}

int pages_remove(struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *released) {
  lock(&pages->map_lock);
  int status = pages_unmap(pages, (struct span){address, bytes});
  for (uint64_t last = address + bytes; status == STATUS_OK && address < last;) {
    struct page *page = pages_unlink(pages, pages_at(pages, address));
    address += page->bytes;
    if (page->mappings) continue;
    count_page(pages, page, UINT64_MAX);
    *released += page_release(pages, page);
  }
  unlock(&pages->map_lock);
  return status;
}

uint64_t pages_release_orphans(struct pages *pages) {
  if (pthread_mutex_trylock(&pages->map_lock)) return 0;
  uint64_t released = frames_release_orphans(&pages->frames);
  unlock(&pages->map_lock);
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
