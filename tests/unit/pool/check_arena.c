#include "tests/unit/pool/check.h"

#include <stdlib.h>

/* One mapping of a page, with the blocks that the walk found on it. */
struct sighting {
  const struct page *page;
  uint32_t ends;
  bool occupied, alias;
};

struct survey {
  const struct arena *arena;
  bool has_bins; /* any quick list */
  struct sighting *sightings;
  size_t count, capacity;
  uint64_t mapped_until;
  size_t ranges[RANGE_TAKEN + 1], quick;
  uint64_t pending[PLACES], idle[PLACES], requested, taken;
  uint64_t used_slots, used_until; /* on the card */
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
    const struct mapping *mapping = pages_at(pages, at);
    RULE(mapping, "slots: every range but an unmapped one is mapped");
    const struct page *page = mapping->page;
    bool is_free = range->state == RANGE_IDLE || range->state == RANGE_PENDING;
    RULE(page->place == PLACE_HOST ? range->on_host || range->state == RANGE_ALIAS
                                   : !(is_free && range->on_host),
         "ranges: a free one lies in one place, and each knows of its host pages");
    if (at >= survey->mapped_until || !survey->count) {
      for (uint64_t offset = 0; offset < page->bytes; offset += SLOT_BYTES)
        RULE(pages_at(pages, at + offset) == mapping && mapping->address == at,
             "slots: a page fills its slots");
      RULE(add_sighting(survey, page), "the host has memory for the checker");
      survey->mapped_until = at + page->bytes;
    }
    struct sighting *sighting = &survey->sightings[survey->count - 1];
    sighting->alias = range->state == RANGE_ALIAS;
    if (range->state != RANGE_TAKEN) continue;
    sighting->occupied = true;
    uint64_t until = round_up(lesser(range_end(range), survey->mapped_until), SLOT_BYTES);
    if (page->place == PLACE_CARD)
      survey->used_slots += until - greater(round_down(at, SLOT_BYTES), survey->used_until);
    survey->used_until = until;
    sighting->ends += at == range->address || range_end(range) <= survey->mapped_until;
  }
  return NULL;
}

static const char *check_mapping(struct survey *survey, const struct range *range) {
  const struct pages *pages = &survey->arena->pages;
  bool whole = range->state == RANGE_UNMAPPED || range->state == RANGE_ALIAS;
  RULE(!whole || (range->address >= survey->mapped_until && range->address % SLOT_BYTES == 0),
       "ranges: unmapped and aliases start on the edge of a page");
  if (range->state != RANGE_UNMAPPED) RULES(survey_pages(survey, range));
  RULE(!whole || (range_end(range) >= survey->mapped_until && range_end(range) % SLOT_BYTES == 0),
       "ranges: unmapped and aliases end on the edge of a page");
  for (uint64_t at = range->address; range->state == RANGE_UNMAPPED && at < range_end(range);
       at += page_table_leaf(&pages->table, at) ? SLOT_BYTES : GIB - at % GIB)
    RULE(!pages_at(pages, at), "slots: nothing is mapped in an unmapped range");
  return NULL;
}

/* The table must lead to a block from its ends, and to no block at the start of any other range. */
static const char *check_lookup(const struct survey *survey, const struct range *range) {
  const struct page_table *table = &survey->arena->pages.table;
  if (range->state != RANGE_TAKEN) {
    const uint64_t *before = page_table_block_before(table, range_end(range) - 1);
    RULE(!before || *before < range->address, "page table: it has blocks only");
    return NULL;
  }
  RULE(page_table_guess_block(table, range->address) == &range->address &&
           page_table_block_before(table, range->address) == &range->address &&
           page_table_block_before(table, range_end(range) - 1) == &range->address,
       "page table: it has every block");
  return NULL;
}

static const char *check_range(struct survey *survey, const struct range *range) {
  const struct range *next = range->after;
  RULE(range_bytes(range) && range_bytes(range) % BLOCK_ALIGNMENT == 0,
       "ranges: lengths are aligned");
  RULE(!next || next->before == range, "ranges: neighbours are linked both ways");
  RULE(!next || next->state != range->state || next->on_host != range->on_host ||
           range->state > RANGE_IDLE,
       "ranges: idle neighbours have joined, and so have unmapped ones");
  RULE(!range->key || (range->state == RANGE_TAKEN && range->key == range->address),
       "ranges: only a live block has a key");
  survey->ranges[range->state]++;
  if (range->state == RANGE_TAKEN) {
    uint64_t least = round_up(range->requested, BLOCK_ALIGNMENT);
    RULE(least <= range_bytes(range) && range_bytes(range) - least <= least / 4,
         "ranges: blocks fit closely");
    survey->taken += range_bytes(range);
    survey->requested += range->requested;
    survey->quick += !range->key;
  } else if (range->state == RANGE_IDLE || range->state == RANGE_PENDING) {
    (range->state == RANGE_IDLE ? survey->idle : survey->pending)[range->on_host] +=
        range_bytes(range);
  }
  RULES(check_lookup(survey, range));
  return check_mapping(survey, range);
}

static const char *check_listed(const struct bins *bins, int kind, enum range_state state,
                                const struct backlog *backlog, size_t *count, uint64_t *bytes) {
  RULES(check_bins(bins, count));
  for (struct bin_entry *entry = NULL; (entry = bins_next(bins, entry));) {
    const struct range *range = range_of(entry);
    RULE(range->state == state && range_kind(range) == kind &&
             (!backlog || range->backlog == backlog),
         "bins: each holds ranges of one state, zone and stream");
    *bytes += entry->bytes;
  }
  return NULL;
}

static const char *check_zones(struct survey *survey) {
  const struct ranges *ranges = &survey->arena->ranges;
  uint64_t address = survey->arena->base;
  size_t idle = 0;
  size_t unmapped = 0;
  uint64_t bytes = 0;
  for (int number = 0; number < ZONES; number++) {
    const struct zone *zone = &ranges->zones[number];
    for (const struct range *range = zone->first; range; range = range->after) {
      RULE(range->address == address && range->zone == number, "ranges: they tile their zone");
      RULES(check_range(survey, range));
      address = range_end(range);
    }
    RULES(check_listed(&zone->unmapped, number, RANGE_UNMAPPED, NULL, &unmapped, &bytes));
  }
  for (int kind = 0; kind < BIN_KINDS; kind++)
    RULES(check_listed(&ranges->idle_bins[kind], kind, RANGE_IDLE, NULL, &idle, &bytes));
  RULE(address == survey->arena->base + survey->arena->bytes, "ranges: the zones tile the arena");
  RULE(idle == survey->ranges[RANGE_IDLE] && unmapped == survey->ranges[RANGE_UNMAPPED],
       "bins: they have every idle and unmapped range");
  for (int place = 0; place < PLACES; place++)
    RULE(ranges->idle[place] == survey->idle[place] &&
             ranges->pending[place] == survey->pending[place],
         "ranges: idle and pending bytes add up");
  return NULL;
}

static const char *check_queue(const struct link *head, const struct backlog *backlog,
                               size_t *count) {
  uint64_t seqno = 0;
  for (struct link *link = head->next; link != head; link = link->next, ++*count) {
    const struct range *range = OWNER(link, struct range, queued);
    RULE(link->next->previous == link && range->backlog == backlog &&
             (range->state == RANGE_ALIAS || range->state == RANGE_PENDING),
         "queues: each holds its own pending ranges and aliases");
    RULE(range->seqno >= seqno, "queues: they are in the order of their seqnos");
    seqno = range->seqno;
  }
  RULE(!backlog || seqno <= greater(backlog->fences.sealed, backlog->fences.open),
       "queues: every seqno exists");
  return NULL;
}

static const char *check_quick_list(const struct lane *lane) {
  uint64_t bytes = 0;
  for (unsigned i = 0; i < lane->quick_count; i++) {
    const struct range *range = lane->quick[i];
    RULE(range->state == RANGE_TAKEN && !range->key && range->backlog == &lane->backlog &&
             range->requested == lane->sizes[i],
         "quick lists: each holds blocks that were freed on its lane");
    bytes += range->requested;
  }
  RULE(lane->is_quick || !bytes, "quick lists: the arena knows of each that has blocks");
  RULE(bytes == lane->quick_bytes && bytes <= (lane->id ? QUICK_BYTES_MAX : 0),
       "quick lists: their bytes add up and are few");
  return NULL;
}

static const char *check_lanes(struct survey *survey) {
  const struct arena *arena = survey->arena;
  size_t binned = 0;
  size_t queued = 0;
  size_t quick = 0;
  size_t open = 0;
  uint64_t unsealed = 0;
  RULES(check_queue(&arena->ranges.aliases, NULL, &queued));
  LIST_EACH (link, &arena->unused_lanes) {
    const struct lane *lane = OWNER(link, struct lane, member);
    RULE(!lane->id && !lane->is_quick && list_is_empty(&lane->backlog.queue),
         "lanes: unused ones are empty");
    survey->has_bins |= lane->quick_bins != NULL;
  }
  LIST_EACH (link, &arena->lanes) {
    const struct lane *lane = OWNER(link, struct lane, member);
    const struct backlog *backlog = &lane->backlog;
    uint64_t bytes = 0;
    for (int kind = 0; backlog->bins && kind < BIN_KINDS; kind++)
      RULES(check_listed(&backlog->bins[kind], kind, RANGE_PENDING, backlog, &binned, &bytes));
    LIST_EACH (queued_link, &backlog->queue) {
      const struct range *range = OWNER(queued_link, struct range, queued);
      if (backlog->bins || range->state != RANGE_PENDING) continue;
      bytes += range_bytes(range);
      binned++;
    }
    RULE(bytes == backlog->bytes, "lanes: pending bytes add up");
    RULE(!lane->offers_until, "lanes: no offer outlasts its search");
    if (lane->quick_bins) RULES(check_bins(&lane->quick_bins->bins, &quick));
    survey->has_bins |= lane->quick_bins != NULL;
    RULES(check_queue(&backlog->queue, backlog, &queued));
    RULES(check_fences(&backlog->fences));
    RULES(check_quick_list(lane));
    RULE(lane->id ? hash_table_get(&arena->open_lanes, lane->id) == lane : !backlog->fences.open,
         "lanes: open ones are indexed, and closed ones are sealed");
    if (lane->id && backlog->fences.open) unsealed |= backlog->fences.flag;
    RULE(!lane->id || !lane->eager || !backlog->fences.flags,
         "lanes: no other thread seals an eager one");
    quick += lane->quick_count;
    open += lane->id != 0;
  }
  RULE(unsealed == arena->unsealed, "lanes: a flag is up only while its seqno is open");
  RULE(open == arena->open_lanes.count, "lanes: only open ones are indexed");
  RULE(binned == survey->ranges[RANGE_PENDING], "bins: they have every pending range");
  RULE(queued == binned + survey->ranges[RANGE_ALIAS],
       "queues: they have every pending range and alias");
  RULE(quick == survey->quick, "quick lists: a taken range is live or quick");
  return NULL;
}

static int by_page(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct sighting *)left)->page;
  uintptr_t b = (uintptr_t)((const struct sighting *)right)->page;
  return (a > b) - (a < b);
}

static const char *check_pages(struct survey *survey) {
  if (survey->count) qsort(survey->sightings, survey->count, sizeof *survey->sightings, by_page);
  uint64_t spare[PLACES] = {0};
  uint64_t card_pages = 0;
  for (size_t first = 0, i = 0; first < survey->count; first = i) {
    const struct page *page = survey->sightings[first].page;
    uint32_t users = 0;
    unsigned usable = 0;
    bool occupied = false;
    for (; i < survey->count && survey->sightings[i].page == page; i++) {
      users += survey->sightings[i].ends;
      usable += !survey->sightings[i].alias;
      occupied |= survey->sightings[i].occupied;
    }
    size_t mappings = 0;
    for (const struct mapping *mapping = page->mappings; mapping; mapping = mapping->next)
      mappings += pages_at(&survey->arena->pages, mapping->address) == mapping;
    RULE(mappings == i - first, "pages: mappings add up");
    RULE(usable <= 1, "pages: all mappings of a page but one are aliases");
    RULE(page->users == users, "pages: users add up");
    if (page->place == PLACE_CARD) card_pages += page->bytes;
    if (!occupied) spare[page->place] += page->bytes;
  }
  const struct pages *pages = &survey->arena->pages;
  for (int place = 0; place < PLACES; place++)
    RULE(spare[place] == pages->spare[place], "pages: spare bytes add up");
  RULE(pages->spare_slots + survey->used_slots == card_pages, "pages: spare slots add up");
  return check_hash_table(&pages->handles);
}

static uint64_t unsettled(const struct arena *arena, const struct account *account) {
  uint64_t bytes = 0;
  LIST_EACH (link, &arena->lanes) {
    const struct quick_bins *quick = OWNER(link, struct lane, member)->quick_bins;
    if (quick && (!account || quick->account == account)) bytes += quick->resized;
  }
  return bytes;
}

static const char *check_accounts(const struct survey *survey) {
  const struct arena *arena = survey->arena;
  RULE(arena->taken == survey->taken, "arena: the lengths of blocks add up");
  RULE(arena->live + unsettled(arena, NULL) == survey->requested, "arena: live bytes add up");
  for (const struct account *account = arena->accounts; account; account = account->next) {
    uint64_t used = 0;
    for (int zone = 0; zone < ZONES; zone++)
      for (const struct range *range = arena->ranges.zones[zone].first; range; range = range->after)
        if (range->state == RANGE_TAKEN && range->account == account) used += range->requested;
    RULE(used == account->used + unsettled(arena, account), "accounts: used bytes add up");
    RULE(survey->has_bins || used <= lesser(account->high[MARK_USED], account->high[MARK_RESERVED]),
         "accounts: used bytes pass no mark");
  }
  return NULL;
}

const char *check_arena(const struct arena *arena) {
  struct survey survey = {.arena = arena};
  const char *broken = check_zones(&survey);
  if (!broken) broken = check_lanes(&survey);
  if (!broken) broken = check_pages(&survey);
  if (!broken) broken = check_accounts(&survey);
  free(survey.sightings);
  return broken;
}
