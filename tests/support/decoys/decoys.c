/* The linker sends the library's calls of each NAME here, as __wrap_NAME. */
#include "tests/support/decoys/decoys.h"

#include "pool/front/private.h"
#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/device.h"
#include "tests/support/harness/wrap.h"

#include <stdio.h>
#include <stdlib.h>

/* A stream may be waiting for the very call that is being held back. */
#define PATIENCE (20 * MILLISECOND)

static atomic_bool armed;
static atomic_uint unmapped;

static pthread_mutex_t covers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_table covers; /* the slots at which a decoy is mapped */
static struct hash_table decoys; /* a frame of one slot for each device, by its token */

unsigned decoys_arm(bool is_armed) {
  armed = is_armed;
  return atomic_exchange(&unmapped, 0);
}

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "decoys: could not %s\n", what);
  abort();
}

static uint64_t decoy_of(void *device) {
  uint64_t *frame = hash_table_get(&decoys, (uintptr_t)device);
  if (frame) return *frame;
  frame = malloc(sizeof *frame);
  require(frame && hash_table_reserve(&decoys) &&
              cuda_backend.page_create(device, SLOT_BYTES, false, 0, frame) == STATUS_OK,
          "create one");
  hash_table_put(&decoys, (uintptr_t)device, frame);
  return *frame;
}

static void cover(void *device, uint64_t address, uint64_t bytes) {
  SCOPED_LOCK(&covers_lock);
  for (uint64_t slot = address; slot < address + bytes; slot += SLOT_BYTES) {
    require(hash_table_reserve(&covers) &&
                cuda_backend.map(device, slot, SLOT_BYTES, decoy_of(device)) == STATUS_OK,
            "map one");
    hash_table_put(&covers, slot, &covers);
  }
  require(cuda_backend.grant(device, address, bytes) == STATUS_OK, "grant them");
}

static void uncover(void *device, uint64_t address, uint64_t bytes) {
  SCOPED_LOCK(&covers_lock);
  for (uint64_t slot = address; slot < address + bytes; slot += SLOT_BYTES)
    if (hash_table_remove(&covers, slot))
      require(cuda_backend.unmap(device, slot, SLOT_BYTES) == STATUS_OK, "unmap one");
}

static int uncover_and_map(void *device, uint64_t address, uint64_t bytes, uint64_t page) {
  uncover(device, address, bytes);
  return cuda_backend.map(device, address, bytes, page);
}

static atomic_bool crowds_pauses;
static struct reach crowd; /* of the pause under way */

void decoys_crowd_pauses(void) { crowds_pauses = true; }

static int pause_and_crowd(void *device, uint64_t deadline) {
  int status = cuda_backend.pause(device, deadline);
  if (status != STATUS_OK) return status;
  struct pager *pager = &((struct device *)device)->pool->pager;
  const char *failed = NULL;
  pager_lock(pager);
  reach_begin(pager, &crowd, WORK_QUERY);
  PAGER_EACH (page, pager)
    if (crowds_pauses && movable_may_go_away(pager, page))
      require(reach_add_page(pager, &crowd, page), "list a page");
  require(pager_obtain(pager, &crowd, &failed) == STATUS_OK, "hold the pages");
  pager_unlock(pager);
  return status;
}

static void release_and_resume(void *device) {
  struct pager *pager = &((struct device *)device)->pool->pager;
  pager_lock(pager);
  reach_end(pager, &crowd);
  pager_unlock(pager);
  cuda_backend.resume(device);
}

/* Devices are created one at a time. */
WRAP(struct pool *, pool_create,
     (const struct backend *real, void *device, struct pool_settings settings)) {
  static struct backend backend;
  if (!backend.map) {
    backend = *real;
    backend.map = uncover_and_map;
    backend.pause = pause_and_crowd;
    backend.resume = release_and_resume;
  }
  return __real_pool_create(&backend, device, settings);
}

WRAP(int, page_hide, (const struct pages *pages, struct page *page)) {
  int status = __real_page_hide(pages, page);
  require(status == STATUS_OK, "have a page unmapped");
  for (const struct mapping *mapping = page->mappings; mapping; mapping = mapping->next)
    cover(pages->budget->device, mapping->address, page->bytes);
  unmapped++;
  return status;
}

WRAP(int, pages_map, (struct pages * pages, struct page *page, uint64_t address)) {
  int status = __real_pages_map(pages, page, address);
  if (status == STATUS_OK && !page->shown) cover(pages->budget->device, address, page->bytes);
  return status;
}

WRAP(struct page *, pages_unlink, (struct pages * pages, struct mapping *mapping)) {
  uncover(pages->budget->device, mapping->address, mapping->page->bytes);
  return __real_pages_unlink(pages, mapping);
}

/* With the lock. No page is to come back ahead of its call, or to stay for an earlier search. */
static void send_all(struct pager *pager, bool empty_ones_too) {
  pager_note_shortage(pager);
  PAGER_EACH (page, pager) {
    if (!page->has_data && !empty_ones_too) continue;
    page->next = NEVER;
    page->escaped_at = 0;
    if (movable_send(pager, page) || page->state == PAGE_GOING) page->is_forced = true;
    movable_refile(pager, page);
  }
}

static bool has_pages_to_unmap(const struct pager *pager) {
  pager_lock(pager);
  bool has_any = pager_first(pager, PAGE_GOING) || pager_first(pager, PAGE_SEARCHED) ||
                 pager_first(pager, PAGE_CLEARED);
  pager_unlock(pager);
  return has_any;
}

static void send_and_wait(struct pager *pager, bool empty_ones_too) {
  pager_lock(pager);
  send_all(pager, empty_ones_too);
  pager_unlock(pager);
  tracks_seal(&pager->tracks, NULL);
  pager_call_mover(pager);
  for (uint64_t end = clock_now() + PATIENCE; has_pages_to_unmap(pager) && clock_now() < end;)
    clock_sleep(20 * MICROSECOND);
}

WRAP(int, pool_begin_work, (struct pool * pool, const struct work *work, struct reach *reach)) {
  if (armed && work->kind != WORK_QUERY && work->kind != WORK_CAPTURE) {
    pool_seal_work(pool, work->stream.id, false);
    send_and_wait(&pool->pager, true);
  }
  return __real_pool_begin_work(pool, work, reach);
}

WRAP(int, pages_grant, (struct pages * pages, struct span span)) {
  if (armed && pages->watching) send_and_wait(pages->watching, false);
  return __real_pages_grant(pages, span);
}

void decoys_lower(uint64_t address) {
  struct pager *pager = &device_of_arena_address(address)->pool->pager;
  tracks_seal(&pager->tracks, NULL);
  pager_lock(pager);
  send_all(pager, true);
  struct movable *page = pages_at(pager->pages, address)->page->movable;
  page->escaped_at = pager->log.now;
  movable_set_state(pager, page, PAGE_MAPPED);
  pager_lower(pager, movable_bytes(page));
  pager_unlock(pager);
}
