/* What a call uses: the words that may point to pages, and the host memory that may hold more.
 *
 * Adding never fails by itself. What went wrong is left in `failure` or `blind_spot`. */
#pragma once

#include "pool/paging.h"
#include "shim/cuda/device.h"

/* Host memory to search when the call is made. */
struct source {
  struct span from; /* with no bytes, it is a place in pinned memory that something points to */
  struct span to;   /* of an upload; its address is 0 for an array */
  bool is_stored;
};

/* All zero is an empty one. */
struct usage {
  struct word *words;
  size_t count, capacity;
  struct word *on_stack; /* the first array, if it is not the heap's */
  struct source *sources;
  size_t source_count, source_capacity;
  struct span store;      /* as in struct work */
  bool has_stored;        /* some word is stored */
  bool has_host_end;      /* of a copy, as far as the pools know */
  const char *blind_spot; /* why the call may use more than this, or null */
  CUresult failure;
};

/* Host memory can pass this test too, since the driver puts its blocks among the process's own. */
static inline bool may_be_page(uint64_t address) {
  const struct device *device = devices();
  while (device && !pool_may_page(device->pool, address)) device = device->next;
  return device;
}

/* Adds exactly these bytes, or the first if there are none. */
void usage_add_span(struct usage *usage, struct span span);
/* Adds a pointer that the call leaves in `store`, which is empty if that is no ordinary memory. */
void usage_add_stored(struct usage *usage, uint64_t address, struct span store);
/* Adds both ends. An address of 0 stands for an array. */
void usage_add_copy(struct usage *usage, struct span to, struct span from);

/* Adds each 8 bytes that may point to a page or to pinned memory, as words like `first`, and
 * returns whether there were any. The bytes need no alignment, and may never have been written. */
bool usage_scan(struct usage *usage, const void *start, size_t bytes, struct word first);
/* Stored words have been added that go to `store`. */
void usage_note_store(struct usage *usage, struct span store);

void usage_add_all(struct usage *usage, const struct usage *other);
/* Adds only the spans, which the driver validates as soon as it is given them. */
void usage_add_spans(struct usage *usage, const struct usage *other);
/* Leaves each word once, with the sum of its passes, and each source once. */
void usage_merge(struct usage *usage);

void usage_release(struct usage *usage);
