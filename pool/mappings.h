/* The memory that the program creates and maps itself. Every call is thread-safe. */
#pragma once

#include "pool/pool.h"

/* Pages with the driver's own handles. One counts until it is both released and unmapped. The first
 * three follow the driver's call; the last one makes it, takes a stand-in too, and declines a
 * handle that the pool does not know. */

void pool_note_map(struct pool *pool, uint64_t address, uint64_t handle);
void pool_note_unmap(struct pool *pool, uint64_t address, uint64_t bytes);
void pool_note_retain(struct pool *pool, uint64_t address);
int pool_release_page(struct pool *pool, uint64_t handle);

/* Stand-ins: handles of ours for such memory, whose pages can then move. Each call declines any
 * other handle or address. */

struct page_request {
  uint64_t bytes;
  uint32_t traits;       /* as the program asked */
  uint32_t frame_traits; /* for the backend's page_create */
  enum effort effort;
  uint8_t tag;
  bool is_pinned;
};

struct stand_in_info {
  uint64_t bytes;
  uint32_t traits;
};

/* One attempt. */
int pool_create_stand_in(struct pool *pool, const struct page_request *request, uint64_t *handle);
int pool_describe_stand_in(struct pool *pool, uint64_t handle, struct stand_in_info *info);
int pool_map_stand_in(struct pool *pool, uint64_t address, uint64_t handle);
int pool_retain_stand_in(struct pool *pool, uint64_t address, uint64_t *handle);
/* The whole mapping of the stand-in at an address. */
bool pool_stand_in_around(struct pool *pool, uint64_t address, struct span *whole,
                          struct stand_in_info *info);

/* The first stretch of a span at which stand-ins lie side by side; or none, of length 0. The driver
 * may not know those addresses, so the next two take such a stretch in its place. Both give
 * STATUS_INVALID if it cuts a page, and the first if it cuts a stand-in. */
struct span pool_find_stand_ins(struct pool *pool, struct span span);
int pool_unmap_stand_ins(struct pool *pool, struct span span);
/* Sets what these devices may do. */
int pool_grant_stand_ins(struct pool *pool, struct span span, uint64_t devices,
                         struct access access);
