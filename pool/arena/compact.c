/* A long page goes back only whole, so one short block can pin all of it. While the device is
 * paused, such a page is replaced by shorter ones under its blocks, at the same addresses. */
#include "pool/arena/private.h"

/* Each stretch of a page that stays needs two ranges cut. */
enum { PARTS_MAX = PAGE_BYTES_MAX / SLOT_BYTES / 2 };

/* The first range on a page that has a block on it; otherwise null. */
static struct range *first_on(const struct arena *arena, const struct mapping *mapping) {
  struct range *range = arena_block_before(arena, mapping_end(mapping) - 1);
  if (!range || range_end(range) <= mapping->address) return NULL;
  while (range->address > mapping->address) range = range->before;
  return range;
}

static struct span idle_slots(const struct range *range, struct span page) {
  uint64_t start = round_up(greater(range->address, page.address), SLOT_BYTES);
  uint64_t end = round_down(lesser(range_end(range), page.address + page.bytes), SLOT_BYTES);
  return (struct span){start, range->state == RANGE_IDLE ? minus(end, start) : 0};
}

static bool is_on(const struct range *range, struct span span) {
  return range && range->address < span.address + span.bytes;
}

/* Calls pages_vacate or pages_occupy on each block of a span, around a change of its pages. */
static void count_blocks(struct arena *arena, struct range *first, struct span span,
                         void (*count)(struct pages *, uint64_t, uint64_t)) {
  for (const struct range *range = first; is_on(range, span); range = range->after)
    if (range->state == RANGE_TAKEN) count(&arena->pages, range->address, range_bytes(range));
}

/* Lists each free range on a new page anew, by its place. */
static void relist(struct arena *arena, struct span page) {
  struct link unlisted;
  list_init(&unlisted);
  for (struct range *range = first_on(arena, pages_at(&arena->pages, page.address));
       is_on(range, page); range = range->after) {
    bool is_free = range->state != RANGE_TAKEN;
    if (is_free) ranges_unlist(&arena->ranges, range);
    if (is_free) list_append(&unlisted, &range->queued);
    range->on_host = pages_host_bytes(&arena->pages, range->address, range_end(range));
  }
  LIST_EACH (link, &unlisted) arena_put(arena, OWNER(link, struct range, queued));
}

/* Puts new pages under the parts of a page that has a block on it. The rest must be idle. */
static int replace(struct arena *arena, struct mapping *mapping, const struct span *parts,
                   size_t count, enum place place) {
  struct span page = {mapping->address, mapping->page->bytes};
  enum place was = mapping->page->place;
  struct range *range = first_on(arena, mapping);
  if (!range || !arena_reserve(arena, 4 * (count + 1))) return STATUS_FULL;
  count_blocks(arena, range, page, pages_vacate);
  int status = pages_replace(&arena->pages, mapping, parts, count, place);
  count_blocks(arena, range, page, pages_occupy);
  if (status != STATUS_OK) return status;
  for (; is_on(range, page); range = range->after) {
    struct span gap = idle_slots(range, page);
    if (!gap.bytes || pages_at(&arena->pages, gap.address)) continue;
    range = ranges_cut(&arena->ranges, range, gap.address, gap.bytes, NULL);
    range->on_host = false;
    range = ranges_put(&arena->ranges, range, RANGE_UNMAPPED);
  }
  for (size_t i = 0; place != was && i < count; i++) relist(arena, parts[i]);
  return STATUS_OK;
}

/* Gives back the idle slots of the page at `address`. If the card has no room for the shorter
 * pages, the blocks go to the host first, and come back once the old page is released. */
static int split(struct arena *arena, uint64_t address) {
  struct mapping *mapping = pages_at(&arena->pages, address);
  if (!mapping || !page_can_be_replaced(mapping->page)) return STATUS_OK;
  struct span page = {mapping->address, mapping->page->bytes};
  struct span parts[PARTS_MAX + 1];
  size_t count = 0;
  uint64_t kept_from = page.address;
  for (const struct range *range = first_on(arena, mapping); is_on(range, page);
       range = range->after) {
    struct span gap = idle_slots(range, page);
    if (range->state == RANGE_PENDING) return STATUS_OK; /* it was freed during the pause */
    if (!gap.bytes) continue;
    if (gap.address > kept_from) parts[count++] = (struct span){kept_from, gap.address - kept_from};
    kept_from = gap.address + gap.bytes;
  }
  if (kept_from == page.address) return STATUS_OK;
  if (kept_from < mapping_end(mapping))
    parts[count++] = (struct span){kept_from, mapping_end(mapping) - kept_from};

  int status = replace(arena, mapping, parts, count, PLACE_CARD);
  if (status != STATUS_FULL) return status;
  status = replace(arena, mapping, parts, count, PLACE_HOST);
  for (size_t i = 0; status == STATUS_OK && i < count; i++)
    status = replace(arena, pages_at(&arena->pages, parts[i].address), &parts[i], 1, PLACE_CARD);
  return status;
}

void arena_compact(struct arena *arena, uint64_t bytes) {
  uint64_t *addresses = NULL;
  size_t count = 0;
  size_t capacity = 0;
  lock(&arena->lock);
  /* An idle range has only its first and last slots on pages with blocks. The longest come first.
   */
  for (int zone = ZONES - 1; zone >= 0; zone--)
    for (struct bin_entry *entry = NULL;
         (entry = bins_next(&arena->ranges.idle_bins[zone], entry)) &&
         entry->bytes >= SLOT_BYTES;) {
      struct span slots = idle_slots(range_of(entry), (struct span){0, UINT64_MAX});
      for (uint64_t i = 0; slots.bytes && i < 2; i++)
        if (array_reserve(&addresses, count, &capacity, sizeof *addresses))
          addresses[count++] = slots.address + i * (slots.bytes - 1);
    }
  uint64_t goal = plus(arena->pages.split_off, bytes);
  for (size_t i = 0; i < count && arena->pages.split_off < goal; i++)
    if (split(arena, addresses[i]) != STATUS_OK) break;
  unlock(&arena->lock);
  free(addresses);
}
