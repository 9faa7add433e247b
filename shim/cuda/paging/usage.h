/* What a call uses: the words that may point to pages, and the host memory that may hold more.
 *
 * No function here returns an error. What went wrong is left in `failure` or `blind_spot`. */
#pragma once

#include "pool/paging.h"
#include "shim/cuda/device.h"

/* Host memory to search when the call is made. */
struct source {
  struct span from; /* an upload's source; or, with 0 bytes, an address in pinned memory */
  struct span to;   /* the upload's destination; its address is 0 for a CUarray */
  bool is_stored;
};

/* A usage that is all zero is valid and empty. */
struct usage {
  struct word *words;
  size_t count, capacity;
  struct word *on_stack; /* the caller's initial array for `words`, which is not freed */
  struct source *sources;
  size_t source_count, source_capacity;
  struct span store;      /* as in struct work */
  bool has_stored;        /* some word has is_stored set */
  bool has_host_end;      /* one end of a copy fails may_be_page, so it may be the host's */
  const char *blind_spot; /* why the call may use more than this, or null */
  CUresult failure;
};

/* Whether the address may be in a page, or in a block of the driver's, of any pool. Host memory can
 * pass this test too, since the driver's blocks lie among the process's own mappings. */
static inline bool may_be_page(uint64_t address) {
  const struct device *device = devices();
  while (device && !pool_may_page(device->pool, address)) device = device->next;
  return device;
}

/* Adds exactly these bytes, if they may be a page's. A span of 0 bytes counts as one byte. */
void usage_add_span(struct usage *usage, struct span span);
/* Adds a pointer that the call writes to the memory `store`. Pass an empty `store` if the pointer
 * goes where no search can read it, as into a texture. */
void usage_add_stored(struct usage *usage, uint64_t address, struct span store);
/* Adds both ends of a copy, and notes `from` as a source to search unless it is a page. An address
 * of 0 stands for a CUarray. */
void usage_add_copy(struct usage *usage, struct span to, struct span from);

/* Reads the bytes 8 at a time. Adds each value that may point to a page as a word, with the offset
 * counted from `first` and its other fields, and each that may point to pinned memory as a source.
 * Returns whether there were any. The bytes may be unaligned or uninitialised. */
bool usage_scan(struct usage *usage, const void *start, size_t bytes, struct word first);
/* Notes that the stored words go to `store`. With two different stores, `usage->store` becomes
 * empty, so what the words point to escapes for good. */
void usage_note_store(struct usage *usage, struct span store);

void usage_add_all(struct usage *usage, const struct usage *other);
/* Adds only the words of `other` that have a length, as a copy's do. The driver validates those as
 * soon as it is given them, even for a graph that runs later. */
void usage_add_spans(struct usage *usage, const struct usage *other);
/* Removes duplicate words and sources. A word gets the sum of its duplicates' `passes`. */
void usage_merge(struct usage *usage);

void usage_release(struct usage *usage);
