#include "pool/cache/small.h"

#include <stdlib.h>

enum { LENGTHS = SLOT_BYTES / BLOCK_ALIGNMENT + 1 };

void driver_pages_init(struct driver_pages *pages) {
  *pages = (struct driver_pages){0};
  slab_init(&pages->records, sizeof(struct driver_page));
  slab_init(&pages->run_records, sizeof(struct run));
}

void driver_pages_destroy(struct driver_pages *pages) {
  hash_table_destroy(&pages->by_address);
  slab_destroy(&pages->records);
  slab_destroy(&pages->run_records);
}

bool driver_pages_reserve(struct driver_pages *pages) {
  return hash_table_reserve(&pages->by_address) && slab_reserve(&pages->records, 1) &&
         slab_reserve(&pages->run_records, 1);
}

struct driver_page *driver_page_add(struct driver_pages *pages, uint64_t address, uint64_t length) {
  struct driver_page *page = driver_page_at(pages, address);
  if (page) {
    driver_page_sum(pages, page, UINT64_MAX);
  } else {
    page = slab_take(&pages->records);
    *page = (struct driver_page){.address = round_down(address, SLOT_BYTES)};
    list_init(&page->runs);
    hash_table_put(&pages->by_address, page->address, page);
  }
  page->bytes += (uint32_t)length;
  driver_page_sum(pages, page, 1);
  return page;
}

uint64_t driver_page_remove(struct driver_pages *pages, struct driver_page *page, uint64_t length) {
  driver_page_sum(pages, page, UINT64_MAX);
  page->bytes -= (uint32_t)length;
  if (page->bytes) {
    driver_page_sum(pages, page, 1);
    return 0;
  }
  (void)hash_table_remove(&pages->by_address, page->address);
  slab_give(&pages->records, page);
  return SLOT_BYTES;
}

struct size_class *size_class_get(struct size_classes *classes, uint64_t length) {
  if (!classes->by_length)
    classes->by_length = (struct size_class **)calloc(LENGTHS, sizeof(struct size_class *));
  if (!classes->by_length) return NULL;
  struct size_class *size_class = classes->by_length[length / BLOCK_ALIGNMENT];
  if (size_class) return size_class;
  size_class = calloc(1, sizeof *size_class);
  if (!size_class) return NULL;
  for (int level = 0; level < FILL_LEVELS; level++) list_init(&size_class->runs[level]);
  classes->by_length[length / BLOCK_ALIGNMENT] = size_class;
  return size_class;
}

void size_classes_destroy(struct size_classes *classes) {
  for (size_t i = 0; classes->by_length && i < LENGTHS; i++) free(classes->by_length[i]);
  free((void *)classes->by_length);
}

static uint8_t level_of(const struct driver_page *page) {
  const uint64_t step = SLOT_BYTES / (FILL_LEVELS - 1);
  return (uint8_t)lesser((page->live + step - 1) / step, FILL_LEVELS - 1);
}

/* At the front, so that among equals the page in use stays in use. */
static void list_run(struct run *run) {
  run->level = level_of(run->page);
  list_insert_after(&run->size_class->runs[run->level], &run->listed);
  run->size_class->levels |= 1U << run->level;
}

static void unlist_run(struct run *run) {
  list_remove(&run->listed);
  if (list_is_empty(&run->size_class->runs[run->level]))
    run->size_class->levels &= ~(1U << run->level);
}

/* A run's `level` goes stale when other runs change its page. If the page has become emptier, the
 * run is listed anew here. */
struct link *size_class_first(const struct size_classes *classes, uint64_t length) {
  if (!classes->by_length) return NULL;
  struct size_class *size_class = classes->by_length[length / BLOCK_ALIGNMENT];
  while (size_class && size_class->levels) {
    int level = 31 - __builtin_clz(size_class->levels);
    struct run *run = OWNER(size_class->runs[level].next, struct run, listed);
    if (level_of(run->page) >= level) return run->idle.next;
    unlist_run(run);
    list_run(run);
  }
  return NULL;
}

struct run *run_join(struct driver_pages *pages, struct driver_page *page,
                     struct size_class *size_class) {
  for (struct link *link = page->runs.next; link != &page->runs; link = link->next) {
    struct run *run = OWNER(link, struct run, member);
    if (run->size_class != size_class) continue;
    run->blocks++;
    return run;
  }
  struct run *run = slab_take(&pages->run_records);
  *run = (struct run){.page = page, .size_class = size_class, .blocks = 1};
  list_init(&run->idle);
  list_append(&page->runs, &run->member);
  return run;
}

void run_leave(struct driver_pages *pages, struct run *run) {
  if (--run->blocks) return;
  list_remove(&run->member);
  slab_give(&pages->run_records, run);
}

void run_add_idle(struct run *run, struct link *block) {
  if (!list_is_empty(&run->idle)) unlist_run(run);
  list_append(&run->idle, block);
  list_run(run);
}

void run_remove_idle(struct run *run, struct link *block) {
  list_remove(block);
  if (list_is_empty(&run->idle)) unlist_run(run);
}
