#include "pool/base/array.h"
#include "pool/paging/pager.h"

/* A short region is read whole, and a longer one at its head. */
#define SHORT_MAX MIB
#define HEAD (16 * KIB)
#define PIECE_MAX (256 * KIB)
/* Addresses this near to a range join it. */
#define RANGE_REACH GIB

/* A kernel that follows one pointer can store another in a region that no call has named. So while
 * pointers are being found, and for this many searches after, every region is read. */
enum { SWEEPS = 64 };
enum { TARGETS_OF_A_PAGE = TARGETS_MAX / SEARCHED_MAX };

static uint64_t distance(struct span a, struct span b) {
  return minus(greater(a.address, b.address), lesser(span_end(a), span_end(b)));
}

void search_cover(struct search *search, struct span span) {
  struct span *nearest = NULL;
  for (struct span *range = search->ranges; range < search->ranges + search->range_count; range++)
    if (!nearest || distance(*range, span) < distance(*nearest, span)) nearest = range;
  if (!nearest || (distance(*nearest, span) > RANGE_REACH && search->range_count < RANGES_MAX))
    nearest = &search->ranges[search->range_count++];
  *nearest = span_hull(*nearest, (struct span){span.address, round_up(span.bytes, 8)});
}

void search_destroy(struct search *search) {
  free(search->readings);
  free(search->pieces);
}

bool search_has_room(const struct search *search) {
  return !search->is_under_way && !search->round && search->candidate_count < SEARCHED_MAX;
}

void search_add(struct pager *pager, struct movable *page) {
  struct search *search = &pager->search;
  search->candidates[search->candidate_count++] = (struct candidate){page, page->serial, 0, 0};
  movable_set_state(pager, page, PAGE_SEARCHED);
}

static struct movable *candidate_page(const struct candidate *candidate) {
  struct movable *page = candidate->page;
  return page->serial == candidate->serial && page->state == PAGE_SEARCHED ? page : NULL;
}

static void refuse(struct pager *pager, struct movable *page) {
  page->escaped_at = pager->log.now;
  pager->must_lower |= page->prefers_host;
  pager->is_unsettled = true;
  movable_set_state(pager, page, PAGE_MAPPED);
  pager_tell_waiters(pager);
}

/* The span in which a pointer reaches this mapping: the hull of the regions on it. Sets `*stays` if
 * the page must stay whatever the search finds: it has escaped, or holds pointers that later
 * searches must see. */
static struct span target_of(const struct pager *pager, const struct mapping *mapping,
                             bool *stays) {
  const struct movable *page = mapping->page->movable;
  struct span whole = {mapping->address, movable_bytes(page)};
  struct span target = page->is_raw ? span_hull(whole, page->captured) : (struct span){0};
  for (int tensors = 0; tensors < 2; tensors++)
    REGIONS_EACH (region, &pager->regions, tensors, whole) {
      if (region->is_cut) continue;
      target = span_hull(target, region->span);
      *stays |= region->has_escaped ||
                (region->pointers.bytes && region->pointers.address < span_end(whole) &&
                 span_end(region->pointers) > whole.address);
    }
  return target.bytes ? (struct span){target.address, round_up(target.bytes, 8)} : whole;
}

static void list_targets(struct pager *pager, struct inspection *round) {
  struct search *search = &pager->search;
  round->target_count = 0;
  for (size_t i = 0; i < search->candidate_count; i++) {
    struct candidate *candidate = &search->candidates[i];
    struct movable *page = candidate_page(candidate);
    candidate->first_target = round->target_count;
    bool is_ignored = false;
    for (const struct mapping *mapping = page ? page->page->mappings : NULL; mapping;
         mapping = mapping->next) {
      struct span target = target_of(pager, mapping, &is_ignored);
      if (candidate->target_count < TARGETS_OF_A_PAGE) {
        round->is_named[round->target_count] = 0;
        round->targets[round->target_count++] = (struct span){0};
        candidate->target_count++;
      }
      round->targets[round->target_count - 1] =
          span_hull(round->targets[round->target_count - 1], target);
    }
  }
}

static bool add_pieces(struct search *search, struct span span) {
  for (uint64_t end = round_down(span_end(span), 8), at = round_down(span.address, 8); at < end;
       at += PIECE_MAX) {
    if (!array_reserve(&search->pieces, search->piece_count, &search->piece_capacity,
                       sizeof *search->pieces))
      return false;
    search->pieces[search->piece_count++] =
        (struct piece){{at, lesser(PIECE_MAX, end - at)}, search->reading_count};
  }
  return true;
}

/* A freed block is read until its kernels are over, and its addresses may have new pages by then.
 */
static bool is_readable(const struct pager *pager, const struct mapping *mapping) {
  uint64_t granted = mapping->access.readers | mapping->access.writers;
  return mapping->is_mapped &&
         (mapping->page->stand_in ? granted & pager->budget->settings.own_access
                                  : mapping->is_granted);
}

/* A page that is away holds no pointers, unless it left in a pause. False if the search cannot be
 * made now. */
static bool read_part(struct pager *pager, const struct region *region, struct span span) {
  struct search *search = &pager->search;
  if (!span.bytes) return true;
  if (region->kind != REGION_RUN && !pages_at(pager->pages, span.address)) {
    const struct region *block = regions_last_in(&pager->regions, false, span);
    if (block && block->kind == REGION_FIXED && !block->is_freed_now &&
        block->span.address <= span.address && span_end(span) <= span_end(block->span))
      return add_pieces(search, span);
    /* A block of the driver's has been freed ahead of the kernels that use it. */
    return region->kind != REGION_FIXED || uses_have_retired(&region->uses);
  }
  PAGES_EACH (mapping, pager->pages, span) {
    struct movable *page = mapping->page->movable;
    if (!page || !(movable_is_mapped(page) || page->is_unsearched)) continue;
    if (page->state > PAGE_CLEARED) return false;
    if (!is_readable(pager, mapping)) continue;
    page->search = search->number;
    uint64_t start = greater(span.address, mapping->address);
    if (!add_pieces(search,
                    (struct span){start, lesser(span_end(span), mapping_end(mapping)) - start}))
      return false;
  }
  return true;
}

static bool read_region(struct pager *pager, struct region *region) {
  struct search *search = &pager->search;
  struct span span = region->span;
  bool is_whole = region->is_read_whole || span.bytes <= SHORT_MAX;
  if (!array_reserve(&search->readings, search->reading_count, &search->reading_capacity,
                     sizeof *search->readings) ||
      !read_part(pager, region, is_whole ? span : (struct span){span.address, HEAD}) ||
      !(is_whole || read_part(pager, region, region->pointers)))
    return false;
  search->readings[search->reading_count++] =
      (struct reading){.region = region,
                       .serial = region->serial,
                       .mark = region->mark,
                       .had_retired = !region->holds && uses_have_retired(&region->uses),
                       .is_whole = is_whole};
  return true;
}

static bool list_pieces(struct pager *pager) {
  struct search *search = &pager->search;
  struct regions *regions = &pager->regions;
  search->reading_count = search->piece_count = search->pieces_done = 0;
  LIST_EACH (link, &regions->suspects)
    if (!read_region(pager, OWNER(link, struct region, suspect))) return false;
  if (search->number > search->sweep_until) return true;
  LIST_EACH (link, &regions->live) {
    struct region *region = OWNER(link, struct region, member);
    if (!region->is_suspect && region->mark && !region->is_cut && !read_region(pager, region))
      return false;
  }
  return true;
}

/* What is found in a region whose calls have all retired is all that it holds. */
static void judge_region(struct pager *pager, const struct reading *reading) {
  struct search *search = &pager->search;
  struct region *region = reading->region;
  if (reading->found.bytes) {
    search->is_repeated |= search->number > search->sweep_until;
    search->sweep_until = search->number + SWEEPS;
  }
  if (region->serial != reading->serial) return;
  bool is_news = reading->found.bytes && !region->pointers.bytes && !reading->is_whole;
  bool is_final = reading->had_retired && region->mark == reading->mark;
  search->is_repeated |= is_news;
  region->pointers = span_hull(is_final ? (struct span){0} : region->pointers, reading->found);
  region->is_read_whole = is_news || (region->is_read_whole && !is_final);
  if (region->pointers.bytes) {
    region_suspect(&pager->regions, region);
  } else if (is_final && region->is_suspect) {
    region->is_suspect = false;
    list_remove(&region->suspect);
  }
}

/* With no verdict, the pages wait for another search. */
static void conclude(struct pager *pager, const struct inspection *verdict) {
  struct search *search = &pager->search;
  search->is_repeated = !verdict;
  for (size_t i = 0; verdict && i < search->reading_count; i++)
    judge_region(pager, &search->readings[i]);
  for (size_t i = 0; i < search->candidate_count; i++) {
    const struct candidate *candidate = &search->candidates[i];
    struct movable *page = candidate_page(candidate);
    bool stays = false;
    if (!page) continue;
    for (uint32_t at = 0; verdict && at < candidate->target_count; at++)
      stays |= verdict->is_named[candidate->first_target + at];
    for (const struct mapping *mapping = page->page->mappings; verdict && mapping;
         mapping = mapping->next)
      (void)target_of(pager, mapping, &stays);
    bool is_in_doubt = search->is_repeated || page->has_lost_its_run;
    if (stays)
      refuse(pager, page);
    else
      movable_set_state(pager, page, is_in_doubt ? PAGE_GOING : PAGE_CLEARED);
    pager->has_departures |= is_in_doubt;
  }
  search->candidate_count = 0;
  search->is_under_way = false;
}

/* Without a search, no page can be shown to be out of reach. */
static void give_up(struct pager *pager) {
  struct search *search = &pager->search;
  for (size_t i = 0; i < search->candidate_count; i++)
    if (candidate_page(&search->candidates[i])) refuse(pager, search->candidates[i].page);
  conclude(pager, NULL);
}

static void take_digests(struct pager *pager, const struct inspection *round, bool is_valid) {
  for (uint32_t i = 0; i < pager->search.hashed_count; i++) {
    struct movable *page = pager->search.hashed[i];
    if (page->state != PAGE_HASHING) continue;
    struct digest digest = {0};
    for (size_t part = 0; is_valid && part < HASH_PARTS; part++) {
      digest.low += round->parts[i][part].low;
      digest.high += round->parts[i][part].high;
    }
    mover_compare(pager, page, is_valid ? &digest : NULL);
  }
  pager->search.hashed_count = 0;
}

static void end_round(struct pager *pager, bool is_valid) {
  struct search *search = &pager->search;
  struct inspection *round = search->round;
  search->round = NULL;
  for (uint32_t i = 0; is_valid && i < round->piece_count; i++) {
    const struct piece *piece = &search->pieces[search->pieces_done + i];
    struct reading *reading = &search->readings[piece->reading];
    if (round->holds[i]) reading->found = span_hull(reading->found, piece->span);
  }
  search->pieces_done += round->piece_count;
  if (search->is_under_way && !is_valid) give_up(pager);
  if (search->is_under_way && search->pieces_done == search->piece_count) conclude(pager, round);
  take_digests(pager, round, is_valid);
}

bool search_collect(struct pager *pager) {
  struct search *search = &pager->search;
  if (!search->round) return false;
  int status = pager_poll_channel(pager, INSPECTIONS, search->seqno);
  if (status != STATUS_BUSY) end_round(pager, status == STATUS_OK);
  return status != STATUS_BUSY;
}

static void list_hashed(struct pager *pager, struct inspection *round) {
  struct search *search = &pager->search;
  for (struct movable *page = NULL;
       search->hashed_count < HASHED_MAX && (page = pager_first(pager, PAGE_UNHASHED));) {
    const struct frame *frame = page->page->frames[PLACE_CARD];
    round->hashed[search->hashed_count] = (struct span){frame->window, frame->bytes};
    search->hashed[search->hashed_count++] = page;
    page->search = search->number;
    movable_set_state(pager, page, PAGE_HASHING);
  }
  round->hashed_count = search->hashed_count;
}

static void begin(struct pager *pager, struct inspection *round) {
  struct search *search = &pager->search;
  search->is_under_way = true;
  round->range_count = search->range_count;
  memcpy(round->ranges, search->ranges, sizeof search->ranges);
  regions_prune(pager);
  bool has_regions = regions_restore_runs(pager);
  list_targets(pager, round);
  if (!has_regions || !list_pieces(pager))
    conclude(pager, NULL);
  else if (!search->piece_count)
    conclude(pager, round);
}

static bool queue_round(struct pager *pager, bool hashes) {
  struct search *search = &pager->search;
  const struct backend *backend = pager->budget->backend;
  const struct queue *queue = &pager->channels[INSPECTIONS].queue;
  struct inspection *round = queue->context ? backend->inspection(*queue) : NULL;
  if (!round) {
    give_up(pager);
    for (struct movable *page = NULL; (page = pager_first(pager, PAGE_UNHASHED));)
      mover_compare(pager, page, NULL);
    return true;
  }
  if (!search->is_under_way) search->number++;
  if (!search->is_under_way && search->candidate_count) begin(pager, round);
  size_t left = search->is_under_way ? search->piece_count - search->pieces_done : 0;
  round->piece_count = (uint32_t)lesser(left, PIECES_MAX);
  for (uint32_t i = 0; i < round->piece_count; i++) {
    round->pieces[i] = search->pieces[search->pieces_done + i].span;
    round->holds[i] = 0;
  }
  round->hashed_count = 0;
  if (hashes) list_hashed(pager, round);
  if (!round->piece_count && !round->hashed_count) return pager_first(pager, PAGE_CLEARED);
  search->round = round;
  search->began_at = budget_now(pager->budget);
  pager_unlock(pager);
  int status = backend->inspect(*queue);
  int sealed = pager_seal_channel(pager, INSPECTIONS, &search->seqno);
  if (status != STATUS_OK) (void)backend->channel_wait(*queue); /* one kernel may have started */
  pager_lock(pager);
  if (status != STATUS_OK || sealed != STATUS_OK) end_round(pager, false);
  return true;
}

bool search_continue(struct pager *pager) {
  struct search *search = &pager->search;
  if (search->round ||
      !(search->is_under_way || search->candidate_count || pager_first(pager, PAGE_UNHASHED)))
    return false;
  (void)pager_open_channel(pager, INSPECTIONS);
  return queue_round(pager, true);
}

void search_await(struct pager *pager) {
  struct search *search = &pager->search;
  pager_lock(pager);
  while (search->round || search->is_under_way) {
    if (!search->round)
      (void)queue_round(pager, false);
    else
      end_round(pager, pager_await_channel(pager, INSPECTIONS) == STATUS_OK);
    pager->mover_calls++;
  }
  pager_unlock(pager);
}
