/* The pool's interface to the memory that the program creates and maps itself. */
#include "pool/front/private.h"

/* look and seen take and drop the arena's lock, which is enough for a lookup. enter and leave add
 * `map_lock`, for a change. */
static struct pages *look(struct pool *pool) {
  lock(&pool->arena.lock);
  return &pool->arena.pages;
}

static int seen(struct pool *pool, int status) {
  unlock(&pool->arena.lock);
  return status;
}

static struct pages *enter(struct pool *pool) {
  lock(&look(pool)->map_lock);
  return &pool->arena.pages;
}

static int leave(struct pool *pool, int status) {
  unlock(&pool->arena.pages.map_lock);
  return seen(pool, status);
}

bool pool_may_use_host(const struct pool *pool) { return gauge_read(&pool->budget.spill_ceiling); }

int pool_create_stand_in(struct pool *pool, const struct page_request *request, uint64_t *handle) {
  if (budget_is_overdrawn(&pool->budget)) return STATUS_FULL;
  return leave(pool, stand_in_create(enter(pool), request, handle));
}

int pool_describe_stand_in(struct pool *pool, uint64_t handle, struct stand_in_info *info) {
  return seen(pool, stand_in_describe(look(pool), handle, info));
}

int pool_map_stand_in(struct pool *pool, uint64_t address, uint64_t handle) {
  return leave(pool, stand_in_map(enter(pool), address, handle));
}

int pool_retain_stand_in(struct pool *pool, uint64_t address, uint64_t *handle) {
  return seen(pool, stand_in_retain(look(pool), address, handle));
}

bool pool_stand_in_around(struct pool *pool, uint64_t address, struct span *whole,
                          struct stand_in_info *info) {
  if (!pool_may_use_host(pool)) return false;
  const struct pages *pages = look(pool);
  bool is_found = stand_in_around(pages, address, whole);
  if (is_found)
    *info = (struct stand_in_info){whole->bytes, pages_at(pages, address)->page->stand_in->traits};
  return seen(pool, is_found);
}

int pool_release_page(struct pool *pool, uint64_t handle) {
  struct pages *pages = enter(pool);
  int status = stand_in_release(pages, handle);
  return leave(pool, status == STATUS_DECLINED ? pages_release(pages, handle) : status);
}

void pool_note_map(struct pool *pool, uint64_t address, uint64_t handle) {
  pages_note_map(enter(pool), address, handle);
  (void)leave(pool, STATUS_OK);
}

void pool_note_unmap(struct pool *pool, uint64_t address, uint64_t bytes) {
  pages_note_unmap(enter(pool), address, bytes);
  (void)leave(pool, STATUS_OK);
}

void pool_note_retain(struct pool *pool, uint64_t address) {
  pages_note_retain(enter(pool), address);
  (void)leave(pool, STATUS_OK);
}

struct span pool_find_stand_ins(struct pool *pool, struct span span) {
  struct span found = stand_ins_find(look(pool), span);
  unlock(&pool->arena.lock);
  return found;
}

int pool_unmap_stand_ins(struct pool *pool, struct span span) {
  return leave(pool, stand_ins_unmap(enter(pool), span));
}

int pool_grant_stand_ins(struct pool *pool, struct span span, uint64_t devices,
                         struct access access) {
  return leave(pool, stand_ins_grant(enter(pool), span, devices, access));
}
