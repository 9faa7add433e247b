#include "pool/paging/pager.h"

void regions_init(struct regions *regions) {
  *regions = (struct regions){0};
  slab_init(&regions->records, sizeof(struct region));
  list_init(&regions->live);
  list_init(&regions->freed);
  list_init(&regions->lingering);
  list_init(&regions->suspects);
}

static void discard(struct regions *regions, struct region *region) {
  list_remove(&region->member);
  if (region->is_suspect) list_remove(&region->suspect);
  uses_destroy(&region->uses);
  region->serial = 0;
  slab_give(&regions->records, region);
}

void regions_destroy(struct regions *regions) {
  struct link *lists[] = {&regions->live, &regions->freed, &regions->lingering};
  for (size_t i = 0; i < sizeof lists / sizeof(struct link *); i++)
    LIST_EACH (link, lists[i]) discard(regions, OWNER(link, struct region, member));
  page_table_destroy(&regions->tensors);
  page_table_destroy(&regions->blocks);
  slab_destroy(&regions->records);
}

struct region *regions_last_in(const struct regions *regions, bool tensors, struct span span) {
  const struct page_table *table = tensors ? &regions->tensors : &regions->blocks;
  if (!table->leaves || !span.bytes) return NULL;
  uint64_t last = span_end(span) - 1;
  /* The table's search stops at a leaf that was never made. */
  while (!page_table_leaf(table, last)) {
    if (last >> LEAF_BITS <= span.address >> LEAF_BITS) return NULL;
    last = round_down(last, UINT64_C(1) << LEAF_BITS) - 1;
  }
  uint64_t *found = page_table_block_before(table, last);
  struct region *region = found ? OWNER(found, struct region, span.address) : NULL;
  return region && span_end(region->span) > span.address ? region : NULL;
}

static struct page_table *table_for(struct regions *regions, enum region_kind kind) {
  return kind == REGION_TENSOR ? &regions->tensors : &regions->blocks;
}

/* `sign` is 1 or, modulo 2^32, -1. */
static void count_on_pages(struct pager *pager, const struct region *region, uint32_t sign) {
  if (!pager->follows || region->is_cut) return;
  PAGES_EACH (mapping, pager->pages, region->span) {
    struct movable *page = mapping->page->movable;
    if (!page) continue;
    mapping->has_had_tensor |= region->kind == REGION_TENSOR;
    page->is_raw |= region->kind == REGION_RUN;
    page->has_lost_a_tensor |= sign != 1 && region->kind == REGION_TENSOR && page->captured.bytes;
    if (!(page->live += sign)) movable_note_vacancy(pager, page);
  }
}

/* A tensor's first byte shows which block it was cut from. */
static void cut_block(struct pager *pager, const struct region *tensor) {
  struct region *block =
      regions_last_in(&pager->regions, false, (struct span){tensor->span.address, 1});
  if (!block || block->is_cut) return;
  if (block->kind == REGION_RUN) {
    region_end(pager, block);
    return;
  }
  count_on_pages(pager, block, UINT32_MAX);
  block->is_cut = true;
}

struct region *region_add(struct pager *pager, enum region_kind kind, struct span span,
                          void *context) {
  struct regions *regions = &pager->regions;
  struct page_table *table = table_for(regions, kind);
  bool is_tensor = kind == REGION_TENSOR;
  for (struct region *old = NULL; (old = regions_last_in(regions, is_tensor, span));) {
    if (is_tensor && !old->is_freed) return NULL;
    region_end(pager, old);
  }
  if (!span.bytes || span.address % BLOCK_ALIGNMENT || !(table->leaves || page_table_init(table)) ||
      !page_table_cover(table, span.address, span.bytes) || !page_table_reserve(table) ||
      !slab_reserve(&regions->records, 1))
    return NULL;
  struct region *region = slab_take(&regions->records);
  *region = (struct region){.span = span,
                            .serial = ++regions->serials,
                            .kind = kind,
                            .context = context,
                            .born = pager->log.now,
                            .born_at_work = pager->tracks.work};
  list_append(&regions->live, &region->member);
  page_table_add_block(table, &region->span.address);
  count_on_pages(pager, region, 1);
  if (kind == REGION_FIXED) {
    search_cover(&pager->search, span);
    regions->fixed_bytes += span.bytes;
  }
  if (!is_tensor) return region;
  gauge_add(&regions->tensor_bytes, span.bytes);
  regions->expired = regions->freed_count;
  cut_block(pager, region);
  return region;
}

/* A kernel may have reached the region through a pointer in memory, on any stream and up to now. */
static void use_until_now(struct pager *pager, struct region *region) {
  uses_add_since(&region->uses, &pager->tracks, region->born_at_work);
  PAGES_EACH (mapping, pager->pages, region->span)
    if (mapping->page->movable)
      uses_add_since(&mapping->page->movable->uses, &pager->tracks, region->born_at_work);
}

void region_end(struct pager *pager, struct region *region) {
  struct regions *regions = &pager->regions;
  if (region->is_freed) regions->expired = lesser(regions->expired, --regions->freed_count);
  if (region->kind == REGION_TENSOR && !region->is_freed)
    gauge_sub(&regions->tensor_bytes, region->span.bytes);
  if (region->kind == REGION_FIXED) regions->fixed_bytes -= region->span.bytes;
  if (pager_unmaps(pager) && region->mark) use_until_now(pager, region);
  page_table_remove_block(table_for(regions, region->kind), region->span.address);
  count_on_pages(pager, region, UINT32_MAX);
  if (!region->is_suspect) {
    discard(regions, region);
    return;
  }
  region->is_over = true;
  list_remove(&region->member);
  list_append(&regions->lingering, &region->member);
}

void region_free_tensor(struct pager *pager, struct region *tensor) {
  struct regions *regions = &pager->regions;
  if (!pager_unmaps(pager)) {
    region_end(pager, tensor);
    return;
  }
  gauge_sub(&regions->tensor_bytes, tensor->span.bytes);
  tensor->is_freed = true;
  regions->freed_count++;
  list_remove(&tensor->member);
  list_append(&regions->freed, &tensor->member);
}

void regions_end_expired(struct pager *pager) {
  struct regions *regions = &pager->regions;
  while (regions->expired && !OWNER(regions->freed.next, struct region, member)->holds) {
    regions->expired--;
    region_end(pager, OWNER(regions->freed.next, struct region, member));
  }
}

void regions_forget_tensors(struct pager *pager) {
  struct regions *regions = &pager->regions;
  PAGER_EACH (page, pager) page->is_raw = true;
  LIST_EACH (link, &regions->freed) region_end(pager, OWNER(link, struct region, member));
  LIST_EACH (link, &regions->live) {
    struct region *region = OWNER(link, struct region, member);
    if (region->kind == REGION_TENSOR) {
      region_end(pager, region);
    } else if (region->is_cut) {
      region->is_cut = false;
      count_on_pages(pager, region, 1);
    }
  }
  PAGER_EACH (page, pager)
    for (struct mapping *mapping = page->page->mappings; mapping; mapping = mapping->next)
      mapping->has_had_tensor = false;
}

static bool is_in_a_run(const struct mapping *mapping) {
  return mapping && mapping->page->stand_in && !mapping->has_had_tensor;
}

/* The program may use stand-ins that lie side by side as one block. */
static struct span run_around(const struct pages *pages, const struct mapping *mapping) {
  uint64_t start = mapping->address;
  uint64_t end = mapping_end(mapping);
  while (is_in_a_run(pages_at(pages, start - 1))) start = pages_at(pages, start - 1)->address;
  while (is_in_a_run(pages_at(pages, end))) end = mapping_end(pages_at(pages, end));
  return (struct span){start, end - start};
}

bool regions_resolve(struct pager *pager, uint64_t address, struct region **region) {
  struct span byte = {address, 1};
  if ((*region = regions_last_in(&pager->regions, true, byte))) return true;
  *region = regions_last_in(&pager->regions, false, byte);
  if (*region && (*region)->is_cut) *region = NULL;
  const struct mapping *mapping = pages_at(pager->pages, address);
  if (*region || !is_in_a_run(mapping)) return true;
  return (*region = region_add(pager, REGION_RUN, run_around(pager->pages, mapping), NULL));
}

void region_suspect(struct regions *regions, struct region *region) {
  if (region->is_suspect) return;
  region->is_suspect = true;
  list_append(&regions->suspects, &region->suspect);
}

static void note_lost_run(struct pager *pager, const struct region *run) {
  pager->regions.has_lost_runs = true;
  PAGES_EACH (mapping, pager->pages, run->span) {
    struct movable *page = mapping->page->movable;
    if (!page) continue;
    page->has_lost_its_run = true;
    page->is_suspect |= run->is_suspect;
    page->stays_mapped |= run->has_escaped || run->pointers.bytes;
  }
}

void regions_prune(struct pager *pager) {
  LIST_EACH (link, &pager->regions.lingering) {
    struct region *region = OWNER(link, struct region, member);
    if (region->holds || !uses_have_retired(&region->uses)) continue;
    if (region->kind == REGION_RUN && region->is_suspect) note_lost_run(pager, region);
    discard(&pager->regions, region);
  }
}

bool regions_restore_runs(struct pager *pager) {
  if (!pager->regions.has_lost_runs) return true;
  PAGER_EACH (page, pager) {
    for (const struct mapping *mapping = page->has_lost_its_run ? page->page->mappings : NULL;
         mapping; mapping = mapping->next) {
      struct region *run = NULL;
      if (!regions_resolve(pager, mapping->address, &run)) return false;
      if (!run || run->kind != REGION_RUN) continue;
      run->mark = greater(run->mark, 1);
      run->is_read_whole |= page->is_suspect;
      if (page->is_suspect) region_suspect(&pager->regions, run);
    }
    page->has_lost_its_run = page->is_suspect = false;
  }
  pager->regions.has_lost_runs = false;
  return true;
}

static void end_runs_around(struct pager *pager, struct span span) {
  struct span around = {span.address - 1, span.bytes + 2};
  for (struct region *run = NULL; (run = regions_last_in(&pager->regions, false, around));) {
    around.bytes = minus(run->span.address, around.address);
    if (run->kind != REGION_RUN) continue;
    note_lost_run(pager, run);
    region_end(pager, run);
  }
}

void regions_note_mapping(struct pager *pager, struct mapping *mapping, bool is_new) {
  struct movable *page = mapping->page->movable;
  struct span span = {mapping->address, movable_bytes(page)};
  if (mapping->page->stand_in) end_runs_around(pager, span);
  uint32_t count = 0;
  for (int tensors = 0; tensors < 2; tensors++)
    REGIONS_EACH (region, &pager->regions, tensors, span) {
      count += !region->is_cut;
      mapping->has_had_tensor |= tensors;
      /* The program may map a stand-in again, with the live tensors that it had. */
      page->is_raw |= !is_new && tensors && !region->is_freed;
    }
  if (is_new) search_cover(&pager->search, span);
  if (!(page->live += is_new ? count : -count)) movable_note_vacancy(pager, page);
}
