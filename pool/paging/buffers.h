/* Host buffers for the contents of pages that are away, cut from long chunks. Under the pages'
 * `lock`. buffers_grow and buffers_release drop it for the driver, and buffers_release needs
 * `map_lock` too. */
#pragma once

#include "pool/base/list.h"
#include "pool/base/lock.h"
#include "pool/core/budget.h"

struct buffers {
  struct budget *budget;
  pthread_mutex_t *lock;
  struct link chunks; /* oldest first */
  uint64_t bytes;     /* of all the chunks */
};

/* The address of a free buffer in an existing chunk, or 0. */
uint64_t buffers_take(struct buffers *buffers, uint64_t bytes);
/* Adds a chunk that is at least this long. It takes some 20 ms. */
int buffers_grow(struct buffers *buffers, uint64_t bytes);
void buffers_give(struct buffers *buffers, uint64_t address, uint64_t bytes);
/* Gives back the chunks that have been unused for `age` ms. */
void buffers_release(struct buffers *buffers, uint32_t age);
void buffers_destroy(struct buffers *buffers);
