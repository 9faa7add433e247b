/* The memory that the program creates and maps itself. Every call is thread-safe. */
#pragma once

#include "pool/pool.h"

/* Pages for which the program has the driver's own handle. Such a page counts as held until it is
 * both released and unmapped. Call the pool_note_ functions after the driver's call.
 * pool_release_page makes the driver's call itself, takes a stand-in too, and declines a handle
 * that the pool does not know. */

void pool_note_map(struct pool *pool, uint64_t address, uint64_t handle);
void pool_note_unmap(struct pool *pool, uint64_t address, uint64_t bytes);
void pool_note_retain(struct pool *pool, uint64_t address);
int pool_release_page(struct pool *pool, uint64_t handle);

/* Stand-ins: handles of ours that the program gets in place of the driver's, so that the pages
 * behind them can move. Each call declines any other handle or address. */

struct page_request {
  uint64_t bytes;
  uint32_t traits;       /* what the program asked for; the pool only hands it back */
  uint32_t frame_traits; /* for the backend's page_create */
  enum effort effort;
  uint8_t tag;
  bool is_pinned; /* its pages never move */
};

struct stand_in_info {
  uint64_t bytes;
  uint32_t traits;
};

/* One attempt. STATUS_FULL calls for the ladder. */
int pool_create_stand_in(struct pool *pool, const struct page_request *request, uint64_t *handle);
int pool_describe_stand_in(struct pool *pool, uint64_t handle, struct stand_in_info *info);
int pool_map_stand_in(struct pool *pool, uint64_t address, uint64_t handle);
int pool_retain_stand_in(struct pool *pool, uint64_t address, uint64_t *handle);
/* Finds the whole mapping of the stand-in that includes the address. False if there is none. */
bool pool_stand_in_around(struct pool *pool, uint64_t address, struct span *whole,
                          struct stand_in_info *info);

/* The first stretch of `span` at which stand-ins lie side by side; or an empty span. */
struct span pool_find_stand_ins(struct pool *pool, struct span span);
/* The driver may not know the addresses of such a stretch, so these two replace its calls there.
 * Both return STATUS_INVALID if `span` cuts a page, and unmapping also if it cuts a stand-in. */
int pool_unmap_stand_ins(struct pool *pool, struct span span);
/* Sets the access of the devices in the mask `devices`. Other devices keep theirs. */
int pool_grant_stand_ins(struct pool *pool, struct span span, uint64_t devices,
                         struct access access);
