/* From a call's words to the pages that it can reach, and the record of its uses. */
#include "pool/base/array.h"
#include "pool/paging/pager.h"

/* An event costs the card about a microsecond. While all pages fit, fences serve only to discard
 * ended regions, and can be rare. */
enum { CALLS_IN_A_FENCE = 8, CALLS_IN_A_FENCE_WITH_ROOM = 512 };

/* A region this long that fills whole slots gets no GUARD_BYTES: bare, too, it can lie at the edge
 * of the mapped memory. */
#define UNGUARDED_MIN (16 * MIB)

void reach_begin(struct pager *pager, struct reach *reach, enum work_kind kind) {
  *reach = pager->spare;
  pager->spare = (struct reach){0};
  reach->kind = kind;
  pager->marks++;
}

bool reach_add_page(struct pager *pager, struct reach *reach, struct movable *page) {
  if (page->mark == pager->marks) return true;
  if (!array_reserve(&reach->holds, reach->hold_count, &reach->hold_capacity, sizeof *reach->holds))
    return false;
  page->mark = pager->marks;
  page->hold = reach->hold_count++;
  reach->holds[page->hold] = (struct hold){.page = page, .serial = page->serial};
  return true;
}

void reach_end(struct pager *pager, struct reach *reach) {
  for (struct hold *hold = reach->holds; hold < reach->holds + reach->hold_count; hold++) {
    struct movable *page = hold_page(hold);
    movable_want(pager, hold, false);
    if (!page || !hold->is_held) continue;
    page->holds--;
    if (!(hold->goes && movable_send(pager, page)) && pager->is_short) movable_refile(pager, page);
  }
  if (pager->waiters) pager_tell_waiters(pager);
  if (reach->hold_capacity < pager->spare.hold_capacity) {
    free(reach->holds);
    free(reach->operands);
    return;
  }
  free(pager->spare.holds);
  free(pager->spare.operands);
  pager->spare = (struct reach){.operands = reach->operands,
                                .operand_capacity = reach->operand_capacity,
                                .holds = reach->holds,
                                .hold_capacity = reach->hold_capacity};
}

static struct span span_of(const struct work *work, const struct word *word,
                           const struct region *region, const struct movable *page) {
  if (word->bytes) return (struct span){word->address, lesser(word->bytes, ADDRESS_MAX)};
  struct span span = region ? region->span : (struct span){0};
  if (span.bytes && (span.bytes < UNGUARDED_MIN || span.bytes % SLOT_BYTES) &&
      work->kind != WORK_COPY)
    span.bytes += GUARD_BYTES;
  if (!page || word->address - page->captured.address >= page->captured.bytes) return span;
  /* Where a graph's tensors have ended, its results lie there with no record, or under a wrong one.
   */
  bool is_sure =
      work->kind != WORK_GRAPH && region && !region->is_freed && !page->has_lost_a_tensor;
  return is_sure ? span : span_hull(span, page->captured);
}

static bool add_pages(struct pager *pager, struct reach *reach, struct operand *operand) {
  operand->page_count = 0;
  PAGES_EACH (mapping, pager->pages, operand->span) {
    if (mapping->page->movable && !reach_add_page(pager, reach, mapping->page->movable))
      return false;
    operand->page_count++;
  }
  return true;
}

/* Two words can name far parts of one region, and the log takes an operand for one stretch. */
static bool add_operand(struct pager *pager, struct reach *reach, struct operand operand) {
  struct region *region = operand.region;
  if (region && region->mark == pager->marks) {
    struct operand *old = &reach->operands[region->operand];
    uint64_t bytes = old->span.bytes;
    old->span = span_hull(old->span, operand.span);
    return old->span.bytes == bytes || add_pages(pager, reach, old);
  }
  if (!array_reserve(&reach->operands, reach->operand_count, &reach->operand_capacity,
                     sizeof operand))
    return false;
  if (region) {
    region->mark = pager->marks;
    region->operand = reach->operand_count;
  }
  reach->operands[reach->operand_count] = operand;
  return add_pages(pager, reach, &reach->operands[reach->operand_count++]);
}

/* A block may hold many tensors that we know nothing of. The call is taken to use it from the word
 * up to the next page that any word has pointed to. That guides the plan, and no more. */
static void note_focus(const struct pager *pager, struct reach *reach, const struct word *word,
                       const struct region *region, struct span span) {
  bool is_guess = !word->bytes && region && region->kind != REGION_TENSOR;
  if (region && !word->bytes && reach->kind != WORK_GRAPH) span = region->span;
  if (is_guess) span = (struct span){word->address, span_end(span) - word->address};
  PAGES_EACH (mapping, pager->pages, span) {
    struct movable *page = mapping->page->movable;
    if (!page || page->mark != pager->marks) continue;
    bool is_first = mapping->address <= span.address;
    if (is_guess && !is_first && page->is_named) {
      /* The last page may have been named for the next block. */
      reach->operands[region->operand].has_parts |= mapping_end(mapping) <= span_end(span);
      break;
    }
    page->is_named |= is_guess && is_first;
    struct hold *hold = &reach->holds[page->hold];
    uint64_t bytes =
        lesser(span_end(span), mapping_end(mapping)) - greater(span.address, mapping->address);
    uint32_t passes = PASS * (uint32_t)word->passes;
    hold->bytes = greater(hold->bytes, bytes);
    hold->passes =
        reach->kind == WORK_GRAPH ? hold->passes + passes : (uint32_t)greater(hold->passes, passes);
  }
}

/* What is stored where no search looks has escaped for good. */
static void note_stored(struct pager *pager, const struct work *work, struct region *pointee) {
  struct region *holder = NULL;
  if (work->store.bytes) (void)regions_resolve(pager, work->store.address, &holder);
  if (!holder || span_end(work->store) > span_end(holder->span)) {
    pointee->has_escaped = true;
    return;
  }
  holder->pointers = span_hull(holder->pointers, work->store);
  region_suspect(&pager->regions, holder);
}

static bool add_word(struct pager *pager, const struct work *work, struct reach *reach,
                     const struct word *word) {
  struct region *region = NULL;
  if (!regions_resolve(pager, word->address, &region)) return false;
  const struct mapping *first = pages_at(pager->pages, word->address);
  if (!region && !first) return true;
  struct span span = span_of(work, word, region, first ? first->page->movable : NULL);
  if (!span.bytes) return true;
  if (word->bytes) { /* a wrong length is the driver's to refuse */
    uint64_t end = word->address;
    while (end < span_end(span) && pages_at(pager->pages, end))
      end = mapping_end(pages_at(pager->pages, end));
    span.bytes = greater(1, lesser(span.bytes, end - word->address));
  }
  if (!add_operand(
          pager, reach,
          (struct operand){region, region ? region->serial : 0, span, .offset = word->offset}))
    return false;
  if (region && word->is_stored) note_stored(pager, work, region);
  note_focus(pager, reach, word, region, span);
  return true;
}

/* A product of A and B reads B once for each tile of A's rows. With few rows, as in decoding, A and
 * the result are tiny beside B. One large companion proves nothing, since it may be a workspace. */
static void find_single_passes(const struct pager *pager, struct reach *reach) {
  const struct operand *end = reach->operands + reach->operand_count;
  for (const struct operand *operand = reach->operands; operand < end; operand++) {
    uint64_t least = lesser(operand->span.bytes / 16, 2 * MIB);
    size_t large = 0;
    for (const struct operand *other = reach->operands; other < end && large < 2; other++)
      large += other != operand && other->span.bytes >= least;
    if (large < 2 && operand->region && operand->region->kind == REGION_TENSOR)
      reach_limit_passes(pager, reach, operand->span, PASS);
  }
}

void reach_limit_passes(const struct pager *pager, struct reach *reach, struct span span,
                        uint32_t passes) {
  PAGES_EACH (mapping, pager->pages, span) {
    struct hold *hold = mapping->page->movable ? &reach->holds[mapping->page->movable->hold] : NULL;
    if (hold) hold->passes = (uint32_t)lesser(hold->passes, passes);
  }
}

/* A graph goes on using the tensors that were freed during its capture. */
static void note_capture(const struct pager *pager, const struct reach *reach) {
  for (size_t i = 0; i < reach->operand_count; i++) {
    struct span span = reach->operands[i].span;
    PAGES_EACH (mapping, pager->pages, span) {
      struct movable *page = mapping->page->movable;
      if (!page) continue;
      page->is_raw = true;
      page->captured = span_hull(page->captured, span);
    }
  }
}

/* A call can leave a pointer in any of its operands. Beyond their heads, that is looked for after
 * a kernel's first run, and after a copy of pointers. */
static void suspect_operands(struct pager *pager, const struct work *work,
                             const struct reach *reach) {
  bool is_thorough = work->kind != WORK_COPY && costs_meet(&pager->costs, work->code);
  for (size_t i = 0; work->kind == WORK_COPY && i < reach->operand_count; i++)
    is_thorough |= reach->operands[i].region && reach->operands[i].region->pointers.bytes;
  for (size_t i = 0; i < reach->operand_count; i++) {
    struct region *region = operand_region(&reach->operands[i]);
    if (!region) continue;
    region_suspect(&pager->regions, region);
    region->is_read_whole |= is_thorough;
    region->holds++;
  }
}

static int prepare(struct pager *pager, const struct work *work, struct reach *reach) {
  bool is_tiled = false;
  for (const struct word *word = work->words; word < work->words + work->count; word++) {
    if (!add_word(pager, work, reach, word)) return STATUS_FULL;
    is_tiled |= word->passes > 1;
  }
  if (work->kind == WORK_CAPTURE) {
    note_capture(pager, reach);
    reach->hold_count = 0;
  }
  if (!reach->track) return STATUS_OK;
  if (pager_unmaps(pager)) suspect_operands(pager, work, reach);
  if (is_tiled && work->kind == WORK_KERNEL) find_single_passes(pager, reach);
  reach->timing = costs_apply(pager, work, reach);
  if (!reach->hold_count) return STATUS_OK;
  log_align(&pager->log, work->code, reach, pager->data_bytes);
  if (pager->is_short) pager_plan(pager);
  log_add(&pager->log, pager->pages, reach);
  return STATUS_OK;
}

static void release_operands(const struct reach *reach, const struct track *track) {
  for (size_t i = 0; i < reach->operand_count; i++) {
    struct region *region = operand_region(&reach->operands[i]);
    if (!region || !region->holds) continue;
    region->holds--;
    if (track) uses_add(&region->uses, track, track->seqno);
  }
}

/* Drops the lock. A page that is to leave needs its fence recorded, and then the mover. */
static void leave(struct pager *pager, struct track *own, bool seals_own) {
  bool seals_all = pager->needs_seal;
  pager->needs_seal = false;
  if (own && (seals_all || seals_own)) own->unsealed = 0;
  if (seals_own && !pager->is_short) regions_prune(pager);
  pager_unlock(pager);
  if (seals_all) {
    tracks_seal(&pager->tracks, own);
    pager_call_mover(pager);
  } else if (seals_own) {
    (void)fences_seal(&own->fences, SEALER_OWNER);
  }
}

int pager_begin_work(struct pager *pager, const struct work *work, struct reach *reach) {
  bool is_queued = work->kind != WORK_QUERY && work->kind != WORK_CAPTURE;
  struct track *track = NULL;
  pager_lock(pager);
  if (sleep_has_begun(&pager->sleep)) pager_wake(pager);
  int status = is_queued ? tracks_find(&pager->tracks, &work->stream, &track) : STATUS_OK;
  reach_begin(pager, reach, work->kind);
  reach->track = track;
  if (status == STATUS_OK) status = prepare(pager, work, reach);
  const char *failed = "keep a record of a call's memory";
  if (status == STATUS_OK) {
    if (track) regions_end_expired(pager);
    if (track && pager->is_short) pager_lift(pager, reach);
    status = pager_obtain(pager, reach, &failed);
  }
  if (status == STATUS_OK && track) {
    accounts_note_call(pager, reach);
    track->callers++;
  }
  if (status != STATUS_OK) {
    free(reach->timing);
    if (track) release_operands(reach, NULL);
    reach_end(pager, reach);
  }
  leave(pager, track, false);
  if (status != STATUS_OK)
    pager->budget->backend->paging_failed(pager->budget->device, failed, status);
  else if (track)
    reach->timing = timing_start(pager, reach->timing, work->stream.queue);
  return status;
}

void pager_end_work(struct pager *pager, struct reach *reach) {
  struct track *track = reach->track;
  timing_stop(pager, reach->timing);
  uint64_t seqno = track ? track_note_call(track) : 0;
  pager_lock(pager);
  if (track) {
    track->seqno = greater(track->seqno, seqno);
    track->work = ++pager->tracks.work;
    track->callers--;
    release_operands(reach, track);
    for (size_t i = 0; i < reach->hold_count; i++)
      if (hold_page(&reach->holds[i])) uses_add(&reach->holds[i].page->uses, track, seqno);
  }
  reach_end(pager, reach);
  unsigned most = pager->is_short ? CALLS_IN_A_FENCE : CALLS_IN_A_FENCE_WITH_ROOM;
  leave(pager, track, track && ++track->unsealed >= most);
}
