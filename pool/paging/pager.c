/* The pager's start and end, and the calls from the rest of the pool: blocks, contexts and
 * ticks. */
#include "pool/paging/pager.h"

#include <stdlib.h>

/* Until a copy has been timed, the bus is taken to be this many times slower than the card. */
enum { BUS_SLOWDOWN = 64 };
/* A page that has stayed on the card for so many ms gives up its copy on the host. */
enum { COPY_IS_KEPT = 60000 };

void pager_init(struct pager *pager, struct pages *pages) {
  struct budget *budget = pages->budget;
  *pager = (struct pager){.budget = budget,
                          .pages = pages,
                          .tracks = {.budget = budget, .lock = &pages->lock},
                          .buffers = {.budget = budget, .lock = &pages->lock},
                          .costs.bus_rate = budget->settings.card_rate / BUS_SLOWDOWN};
  regions_init(&pager->regions);
  slab_init(&pager->records, sizeof(struct movable));
  lock_init(&pager->costs.reader_lock);
  list_init(&pager->costs.timings);
  list_init(&pager->buffers.chunks);
  list_init(&pager->all);
  list_init(&pager->copied);
  for (int i = 0; i < PAGE_STATES; i++) list_init(&pager->lists[i]);
  for (int i = 0; i < PLACES; i++) list_init(&pager->wanted[i]);
  for (int i = 0; i < CHANNELS; i++) fences_init(&pager->channels[i].fences, budget->backend);
}

void pager_destroy(struct pager *pager) {
  PAGER_EACH (page, pager) uses_destroy(&page->uses);
  for (int i = 0; i < CHANNELS; i++) fences_detach(&pager->channels[i].fences);
  costs_close_context(pager, NULL);
  regions_destroy(&pager->regions);
  tracks_destroy(&pager->tracks);
  log_destroy(&pager->log);
  search_destroy(&pager->search);
  buffers_destroy(&pager->buffers);
  slab_destroy(&pager->records);
  free(pager->coming.entries);
  free(pager->furthest.entries);
  free(pager->oldest.entries);
  free(pager->empties.entries);
  free(pager->sleep.queue);
  free(pager->spare.holds);
  free(pager->spare.operands);
}

bool pager_start(struct pager *pager) {
  struct pages *pages = pager->pages;
  lock(&pages->map_lock);
  pager_lock(pager);
  bool has_memory = (pager->regions.blocks.leaves || page_table_init(&pager->regions.blocks)) &&
                    log_init(&pager->log);
  pager_unlock(pager);
  if (has_memory) {
    pages->watcher = &pager_watcher;
    pages->watching = pager;
    /* A page that gets no record stays where it is. */
    LIST_EACH (link, &pages->all)
      (void)pager_watcher.created(pages, OWNER(link, struct page, listed));
    pager_lock(pager);
    PAGER_EACH (page, pager)
      for (struct mapping *mapping = page->page->mappings; mapping; mapping = mapping->next)
        regions_note_mapping(pager, mapping, true);
    pager->follows = true;
    pager_unlock(pager);
  }
  unlock(&pages->map_lock);
  return has_memory;
}

/* Our kernels can read the driver's blocks of their own context only. */
static bool is_beyond_the_search(struct pager *pager, const void *context) {
  pager_lock(pager);
  bool is_known = pager->channels[INSPECTIONS].queue.context == context;
  pager_unlock(pager);
  if (is_known || !context || !pager_unmaps(pager)) return false;
  lock(&pager->pages->map_lock);
  pager_lock(pager);
  bool is_other = pager_open_channel(pager, INSPECTIONS) != STATUS_OK ||
                  pager->channels[INSPECTIONS].queue.context != context;
  pager_unlock(pager);
  unlock(&pager->pages->map_lock);
  return is_other;
}

void pager_add_block(struct pager *pager, enum region_kind kind, struct span span, void *context) {
  bool is_hidden = kind == REGION_FIXED && is_beyond_the_search(pager, context);
  pager_lock(pager);
  is_hidden |= !region_add(pager, kind, span, context);
  pager_unlock(pager);
  if (is_hidden) (void)pager_keep_mapped(pager);
}

struct ending pager_begin_free(struct pager *pager, enum region_kind kind, uint64_t address) {
  pager_lock(pager);
  struct region *block = regions_last_in(&pager->regions, false, (struct span){address, 1});
  bool is_found = block && block->kind == kind && block->span.address == address;
  struct ending ending = {block, is_found ? block->serial : 0};
  bool is_read = is_found && kind == REGION_FIXED && pager->search.is_under_way;
  if (is_found) block->is_freed_now = true;
  pager_unlock(pager);
  if (!is_read) return ending;
  lock(&pager->pages->map_lock);
  search_await(pager);
  unlock(&pager->pages->map_lock);
  pager_call_mover(pager);
  return ending;
}

void pager_end_free(struct pager *pager, struct ending ending, bool is_freed) {
  pager_lock(pager);
  struct region *block = ending.region;
  if (ending.serial && block->serial == ending.serial && !block->is_over) {
    block->is_freed_now = false;
    if (is_freed) region_end(pager, block);
  }
  pager_unlock(pager);
}

int pager_keep_mapped(struct pager *pager) {
  lock(&pager->pages->map_lock);
  pager_lock(pager);
  pager->budget->unmaps = false;
  unlock(&pager->pages->map_lock);
  struct reach reach;
  reach_begin(pager, &reach, WORK_QUERY);
  int status = STATUS_OK;
  PAGER_EACH (page, pager) {
    page->is_raw = true;
    if (movable_is_mapped(page)) {
      movable_fill(pager, page);
      movable_set_state(pager, page, PAGE_MAPPED);
    } else if (!reach_add_page(pager, &reach, page)) {
      status = STATUS_FULL;
    }
  }
  pager->regions.expired = pager->regions.freed_count;
  regions_end_expired(pager);
  const char *failed = "keep a record of its pages";
  if (status == STATUS_OK) status = pager_obtain(pager, &reach, &failed);
  reach_end(pager, &reach);
  pager_unlock(pager);
  if (status != STATUS_OK)
    pager->budget->backend->paging_failed(pager->budget->device, failed, status);
  return status;
}

void pager_close_context(struct pager *pager, const void *context) {
  lock(&pager->pages->map_lock);
  pager_quiesce(pager, NULL);
  for (struct channel_state *channel = pager->channels; channel < pager->channels + CHANNELS;
       channel++) {
    if (channel->queue.context != context) continue;
    fences_detach(&channel->fences);
    pager_lock(pager);
    channel->queue = (struct queue){0};
    pager_unlock(pager);
  }
  tracks_close_context(&pager->tracks, context);
  pager_lock(pager);
  LIST_EACH (link, &pager->regions.live) {
    struct region *region = OWNER(link, struct region, member);
    if (region->context == context) region_end(pager, region);
  }
  pager_unlock(pager);
  unlock(&pager->pages->map_lock);
  costs_close_context(pager, context);
}

uint64_t pager_release_frames(struct pager *pager, uint32_t age) {
  struct frames *frames = &pager->pages->frames;
  if (!pager_spare_bytes(pager)) return 0;
  lock(&pager->pages->map_lock);
  uint64_t released = frames_release_spares(frames, PLACE_CARD, 0, age);
  unlock(&pager->pages->map_lock);
  budget_note_return(pager->budget, released);
  return released;
}

/* The driver may wait for the device before it lets go of a buffer, so that is left until there is
 * nothing to wait for. */
void pager_release_buffers(struct pager *pager, uint32_t age) {
  if (tracks_are_idle(&pager->tracks)) buffers_release(&pager->buffers, age);
}

void pager_release_host(struct pager *pager, uint32_t age) {
  if (!gauge_read(&pager->budget->host_held)) return;
  (void)tracks_poll(&pager->tracks);
  lock(&pager->pages->map_lock);
  (void)frames_release_spares(&pager->pages->frames, PLACE_HOST, 0, age);
  pager_lock(pager);
  LIST_EACH (link, &pager->copied) {
    struct movable *page = OWNER(link, struct movable, copied);
    if (age && budget_time(pager->budget) - page->arrived_at < COPY_IS_KEPT) break;
    if (movable_is_mapped(page)) movable_drop_buffer(pager, page);
  }
  /* Unpinning holds the program's calls up, and a job at work may soon need the buffers again. */
  bool is_at_work = pager->tracks.work != pager->work_at_release;
  pager->work_at_release = pager->tracks.work;
  pager_release_buffers(pager, age && is_at_work ? (uint32_t)greater(age, COPY_IS_KEPT) : age);
  pager_unlock(pager);
  unlock(&pager->pages->map_lock);
}

void pager_tick(struct pager *pager) {
  for (struct track *track = pager->tracks.all; track; track = track->next)
    if (track->fences.open) fences_retire_if_idle(&track->fences);
  tracks_seal(&pager->tracks, NULL);
  (void)tracks_poll(&pager->tracks);
  costs_collect(pager);
  pager_lock(pager);
  regions_prune(pager);
  /* A page that could not be mapped is tried again. */
  bool has_work = pager->coming.count || pager_first(pager, PAGE_GOING);
  LIST_EACH (link, &pager->lists[PAGE_ARRIVED]) {
    struct movable *page = OWNER(link, struct movable, member);
    if (!page->wants) page->error = STATUS_OK;
    has_work = true;
  }
  pager_unlock(pager);
  if (has_work && !sleep_has_begun(&pager->sleep)) pager_call_mover(pager);
}
