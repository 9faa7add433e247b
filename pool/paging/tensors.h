/* The tensors that a framework has cut from its blocks and pages. Thread-safe, and its lock is the
 * innermost. pool.h describes the calls of like names. */
#pragma once

#include "pool/base/list.h"
#include "pool/base/lock.h"
#include "pool/pages/page_table.h"
#include "pool/pool.h"

struct tensors {
  pthread_mutex_t lock;
  struct page_table table; /* only its blocks; made for the first tensor */
  struct slab records;
  struct link all;
  gauge bytes;
};

void tensors_init(struct tensors *tensors);
/* Leaves it empty, and ready for use. */
void tensors_clear(struct tensors *tensors);

bool tensors_add(struct tensors *tensors, struct span tensor);
/* Returns its length, or 0 if none starts there. */
uint64_t tensors_remove(struct tensors *tensors, uint64_t address);
/* The last one that has a byte in the span; or none, of length 0. */
struct span tensors_last_in(struct tensors *tensors, struct span span);
/* The one that a launch names by this address, and whether no launch has before. */
struct span tensors_use(struct tensors *tensors, uint64_t address, bool *is_first);
void tensors_visit(struct tensors *tensors, void (*visit)(struct span, void *), void *argument);
