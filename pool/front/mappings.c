/* The pool's interface to the memory that the program creates and maps itself. */
#include "pool/front/private.h"

static struct pages *enter(struct pool *pool) {
  lock(&pool->arena.lock);
  return &pool->arena.pages;
}

static int leave(struct pool *pool, int status) {
  unlock(&pool->arena.lock);
  return status;
}

bool pool_may_use_host(const struct pool *pool) { return gauge_read(&pool->budget.spill_ceiling); }

int pool_create_stand_in(struct pool *pool, const struct page_request *request, uint64_t *handle) {
  if (budget_is_overdrawn(&pool->budget)) return STATUS_FULL;
  return leave(pool, stand_in_create(enter(pool), request, handle));
}

int pool_describe_stand_in(struct pool *pool, uint64_t handle, struct stand_in_info *info) {
  return leave(pool, stand_in_describe(enter(pool), handle, info));
}

int pool_export_stand_in(struct pool *pool, uint64_t handle, uint64_t *own) {
  return leave(pool, stand_in_export(enter(pool), handle, own));
}

int pool_map_stand_in(struct pool *pool, uint64_t address, uint64_t handle) {
  return leave(pool, stand_in_map(enter(pool), address, handle));
}

int pool_retain_stand_in(struct pool *pool, uint64_t address, uint64_t *handle) {
  return leave(pool, stand_in_retain(enter(pool), address, handle));
}

bool pool_stand_in_around(struct pool *pool, uint64_t address, struct span *whole) {
  return pool_may_use_host(pool) && leave(pool, stand_in_around(enter(pool), address, whole));
}

int pool_release_page(struct pool *pool, uint64_t handle) {
  struct pages *pages = enter(pool);
  int status = stand_in_release(pages, handle);
  return leave(pool, status == STATUS_DECLINED ? pages_release(pages, handle) : status);
}

void pool_note_map(struct pool *pool, uint64_t address, uint64_t handle) {
  pages_note_map(enter(pool), address, handle);
  unlock(&pool->arena.lock);
}

void pool_note_unmap(struct pool *pool, uint64_t address, uint64_t bytes) {
  pages_note_unmap(enter(pool), address, bytes);
  unlock(&pool->arena.lock);
}

void pool_note_retain(struct pool *pool, uint64_t address) {
  pages_note_retain(enter(pool), address);
  unlock(&pool->arena.lock);
}

void pool_note_access(struct pool *pool, struct span span, uint64_t devices, struct access access) {
  struct pages *pages = enter(pool);
  PAGES_EACH (mapping, pages, span) {
    mapping->access.readers = (mapping->access.readers & ~devices) | access.readers;
    mapping->access.writers = (mapping->access.writers & ~devices) | access.writers;
  }
  unlock(&pool->arena.lock);
}

void pool_pin(struct pool *pool, struct span span) {
  struct pages *pages = enter(pool);
  PAGES_EACH (mapping, pages, span) mapping->page->is_pinned = true;
  unlock(&pool->arena.lock);
}
