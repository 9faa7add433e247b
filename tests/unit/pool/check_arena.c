#include "tests/unit/pool/check.h"

#include <stdlib.h>

/* One mapping of a page, with the blocks that the walk found on it. */
struct sighting {
  const struct page *page;
  uint32_t ends;
  bool occupied, ghost;
};

struct survey {
  const struct arena *arena;
  struct sighting *sightings;
  size_t count, capacity;
  uint64_t mapped_until, next_slot;
  size_t ranges[RANGE_TAKEN + 1], shelved;
  uint64_t pending, idle, spill_free, requested;
};

static bool add_sighting(struct survey *survey, const struct page *page) {
  if (survey->count == survey->capacity) {
    survey->capacity = 2 * survey->capacity + 64;
    struct sighting *larger = reallocarray(survey->sightings, survey->capacity, sizeof *larger);
    if (!larger) return false;
    survey->sightings = larger;
  }
  survey->sightings[survey->count++] = (struct sighting){.page = page};
  return true;
}

static const char *survey_pages(struct survey *survey, const struct range *range) {
  const struct pages *pages = &survey->arena->pages;
  for (uint64_t at = range->address; at < range_end(range); at = survey->mapped_until) {
    const struct page *page = pages_slot(pages, at)->page;
    RULE(page, "slots: every range but a void one is mapped");
    RULE((page->kind == PAGE_SHARED) == (range->zone != ZONE_SPILL),
         "pages: spilled ones are apart");
    if (at >= survey->mapped_until || !survey->count) {
      for (uint64_t offset = 0; offset < page->bytes; offset += SLOT_BYTES)
        RULE(pages_slot(pages, at + offset)->page == page &&
                 pages_slot(pages, at + offset)->start == at,
             "slots: a page fills its slots");
      RULE(add_sighting(survey, page), "the host has memory for the checker");
      survey->mapped_until = at + page->bytes;
    }
    struct sighting *sighting = &survey->sightings[survey->count - 1];
    sighting->ghost = range->state == RANGE_GHOST;
    if (range->state != RANGE_TAKEN || range->zone == ZONE_SPILL) continue;
    sighting->occupied = true;
    sighting->ends += at == range->address || range_end(range) <= survey->mapped_until;
  }
  return NULL;
}

static const char *check_mapping(struct survey *survey, const struct range *range) {
  const struct pages *pages = &survey->arena->pages;
  bool whole = range->state == RANGE_VOID || range->state == RANGE_GHOST;
  RULE(!whole || (range->address >= survey->mapped_until && range->address % SLOT_BYTES == 0),
       "ranges: voids and ghosts start on the edge of a page");
  if (range->state != RANGE_VOID) RULES(survey_pages(survey, range));
  RULE(!whole || (range_end(range) >= survey->mapped_until && range_end(range) % SLOT_BYTES == 0),
       "ranges: voids and ghosts end on the edge of a page");
  const struct slot *end = pages_slot(pages, range_end(range));
  for (const struct slot *slot = pages_slot(pages, range->address);
       range->state == RANGE_VOID && slot < end; slot++)
    RULE(!slot->page, "slots: nothing is mapped in a void");
  return NULL;
}

static const char *check_starters(struct survey *survey, const struct range *range) {
  const struct ranges *ranges = &survey->arena->ranges;
  size_t slot = (range->address - ranges->base) / SLOT_BYTES;
  if (slot < survey->next_slot) return NULL;
  for (size_t i = survey->next_slot; i < slot; i++)
    RULE(!ranges->starters[i], "starters: a slot in which no range starts has none");
  survey->next_slot = slot + 1;
  for (; range && (range->address - ranges->base) / SLOT_BYTES == slot; range = range->after)
    if (ranges->starters[slot] == range) return NULL;
  return "starters: a slot names a range that starts in it";
}

static const char *check_range(struct survey *survey, const struct range *range) {
  const struct range *next = range->after;
  RULE(range_bytes(range) && range_bytes(range) % BLOCK_ALIGNMENT == 0,
       "ranges: lengths are aligned");
  RULE(!next || next->before == range, "ranges: neighbours are linked both ways");
  RULE(!next || next->state != range->state || range->state > RANGE_IDLE,
       "ranges: idle neighbours have joined, and so have void ones");
  RULE(!range->key || (range->state == RANGE_TAKEN && range->key == range->address),
       "ranges: only a live block has a key");
  survey->ranges[range->state]++;
  if (range->state == RANGE_TAKEN) {
    RULE(index_get(&survey->arena->blocks, range->address) == range, "index: it has every block");
    RULE(round_up(range->requested, BLOCK_ALIGNMENT) == range_bytes(range),
         "ranges: blocks fit exactly");
    survey->requested += range->requested;
    survey->shelved += !range->key;
  } else if (range->state == RANGE_IDLE || range->state == RANGE_PENDING) {
    uint64_t *sum = range->state == RANGE_IDLE ? &survey->idle : &survey->pending;
    *(range->zone == ZONE_SPILL ? &survey->spill_free : sum) += range_bytes(range);
  }
  RULES(check_starters(survey, range));
  return check_mapping(survey, range);
}

static const char *check_filed(const struct bins *bins, int zone, enum range_state state,
                               const struct backlog *backlog, size_t *count, uint64_t *bytes) {
  RULES(check_bins(bins, count));
  for (struct bin_entry *entry = NULL; (entry = bins_next(bins, entry));) {
    const struct range *range = range_of(entry);
    RULE(range->state == state && range->zone == zone && (!backlog || range->backlog == backlog),
         "bins: each holds ranges of one state, zone and stream");
    *bytes += entry->bytes;
  }
  return NULL;
}

static const char *check_zones(struct survey *survey) {
  const struct ranges *ranges = &survey->arena->ranges;
  uint64_t address = survey->arena->base;
  size_t idle = 0;
  size_t voids = 0;
  for (int number = 0; number < ZONES; number++) {
    const struct zone *zone = &ranges->zones[number];
    for (const struct range *range = zone->first; range; range = range->after) {
      RULE(range->address == address && range->zone == number, "ranges: they tile their zone");
      RULES(check_range(survey, range));
      address = range_end(range);
    }
    uint64_t bytes = 0;
    RULES(check_filed(&zone->idle, number, RANGE_IDLE, NULL, &idle, &bytes));
    RULE(bytes == zone->idle_bytes, "ranges: a zone's idle bytes add up");
    RULES(check_filed(&zone->voids, number, RANGE_VOID, NULL, &voids, &bytes));
  }
  RULE(address == survey->arena->base + survey->arena->bytes, "ranges: the zones tile the arena");
  RULE(idle == survey->ranges[RANGE_IDLE] && voids == survey->ranges[RANGE_VOID],
       "bins: they have every idle and void range");
  RULE(ranges->idle == survey->idle && ranges->pending == survey->pending &&
           ranges->spill_free == survey->spill_free,
       "ranges: idle, pending and free spilled bytes add up");
  return NULL;
}

static const char *check_queue(const struct link *head, const struct backlog *backlog,
                               size_t *count) {
  uint64_t ticket = 0;
  for (struct link *link = head->next; link != head; link = link->next, ++*count) {
    const struct range *range = OWNER(link, struct range, order);
    RULE(link->next->previous == link && range->backlog == backlog &&
             (range->state == RANGE_GHOST || range->state == RANGE_PENDING),
         "queues: each holds its own pending ranges and ghosts");
    RULE(range->ticket >= ticket, "queues: they are in the order of their tickets");
    ticket = range->ticket;
  }
  RULE(!backlog || ticket <= greater(backlog->fences.sealed, backlog->fences.open),
       "queues: every ticket exists");
  return NULL;
}

static const char *check_shelf(const struct lane *lane) {
  uint64_t bytes = 0;
  for (unsigned i = 0; i < lane->shelved; i++) {
    const struct range *range = lane->shelf[i];
    RULE(range->state == RANGE_TAKEN && !range->key && range->backlog == &lane->backlog &&
             range->requested == lane->sizes[i],
         "shelves: each holds blocks that were freed on its lane");
    bytes += range->requested;
  }
  RULE(bytes == lane->shelf_bytes && bytes <= (lane->id ? SHELF_BYTES_MAX : 0),
       "shelves: their bytes add up and are few");
  return NULL;
}

static const char *check_lanes(const struct survey *survey) {
  const struct arena *arena = survey->arena;
  size_t binned = 0;
  size_t queued = 0;
  size_t shelved = 0;
  size_t open = 0;
  RULES(check_queue(&arena->ranges.ghosts, NULL, &queued));
  for (const struct lane *lane = arena->lanes; lane; lane = lane->next) {
    const struct backlog *backlog = &lane->backlog;
    uint64_t bytes = 0;
    for (int zone = 0; zone < ZONES; zone++)
      RULES(check_filed(&backlog->bins[zone], zone, RANGE_PENDING, backlog, &binned, &bytes));
    RULE(bytes == backlog->bytes, "lanes: pending bytes add up");
    RULES(check_queue(&backlog->queue, backlog, &queued));
    RULES(check_fences(&backlog->fences));
    RULES(check_shelf(lane));
    RULE(lane->id ? index_get(&arena->open_lanes, lane->id) == lane : !backlog->fences.open,
         "lanes: open ones are indexed, and closed ones are sealed");
    RULE(!lane->wanted, "lanes: no loan is left half done");
    shelved += lane->shelved;
    open += lane->id != 0;
  }
  RULE(open == arena->open_lanes.count, "lanes: only open ones are indexed");
  RULE(binned == survey->ranges[RANGE_PENDING], "bins: they have every pending range");
  RULE(queued == binned + survey->ranges[RANGE_GHOST],
       "queues: they have every pending range and ghost");
  RULE(shelved == survey->shelved, "shelves: a taken range is live or shelved");
  return NULL;
}

static int by_page(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct sighting *)left)->page;
  uintptr_t b = (uintptr_t)((const struct sighting *)right)->page;
  return (a > b) - (a < b);
}

static const char *check_pages(struct survey *survey, uint64_t *on_card, uint64_t *on_host) {
  if (survey->count) qsort(survey->sightings, survey->count, sizeof *survey->sightings, by_page);
  uint64_t spare = 0;
  for (size_t first = 0, i = 0; first < survey->count; first = i) {
    const struct page *page = survey->sightings[first].page;
    uint32_t users = 0;
    unsigned usable = 0;
    bool occupied = false;
    for (; i < survey->count && survey->sightings[i].page == page; i++) {
      users += survey->sightings[i].ends;
      usable += !survey->sightings[i].ghost;
      occupied |= survey->sightings[i].occupied;
    }
    RULE(page->mappings == i - first, "pages: mappings add up");
    RULE(usable <= 1, "pages: all mappings of a page but one are ghosts");
    RULE(page->users == users, "pages: users add up");
    if (page->kind == PAGE_SHARED && !occupied) spare += page->bytes;
    *(page->kind == PAGE_HOST ? on_host : on_card) += page->bytes;
  }
  RULE(spare == survey->arena->pages.spare, "pages: spare bytes add up");
  for (const struct page *page = survey->arena->pages.orphans; page; page = page->next) {
    RULE(!page->mappings, "pages: orphans are unmapped");
    *(page->kind == PAGE_HOST ? on_host : on_card) += page->bytes;
  }
  return NULL;
}

static const char *check_tenants(const struct survey *survey) {
  const struct arena *arena = survey->arena;
  RULES(check_index(&arena->blocks));
  RULE(arena->blocks.count == survey->ranges[RANGE_TAKEN], "index: it has blocks only");
  RULE(arena->live == survey->requested, "arena: live bytes add up");
  for (const struct tenant *tenant = arena->tenants; tenant; tenant = tenant->next) {
    uint64_t used = 0;
    for (size_t i = 0; i < arena->blocks.capacity; i++) {
      const struct range *range = arena->blocks.entries[i].value;
      if (range && range->tenant == tenant) used += range->requested;
    }
    RULE(used == tenant->used, "tenants: used bytes add up");
    RULE(used <= lesser(tenant->high[MARK_USED], tenant->high[MARK_RESERVED]),
         "tenants: used bytes pass no mark");
  }
  return NULL;
}

const char *check_arena(const struct arena *arena, uint64_t *on_card, uint64_t *on_host) {
  struct survey survey = {.arena = arena};
  const char *broken = check_zones(&survey);
  if (!broken) broken = check_lanes(&survey);
  if (!broken) broken = check_pages(&survey, on_card, on_host);
  if (!broken) broken = check_tenants(&survey);
  free(survey.sightings);
  return broken;
}
