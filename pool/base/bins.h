/* Entries sorted by size into bins, eight to each power of two, with bitmaps to find the next bin
 * that has any. Every call takes constant time. All zero is empty. Not locked. */
#pragma once

#include "pool/base/list.h"

#include <stdint.h>

enum { BINS_PER_ROW = 8, BIN_ROWS = 40 };

struct bin_entry {
  uint64_t bytes; /* from 512 to below 2^49, and constant while in a bin */
  struct link link;
};

struct bins {
  uint64_t rows;             /* a bit for each power of two that has an entry */
  uint8_t columns[BIN_ROWS]; /* in each row, a bit for each bin that has an entry */
  struct link *first[BIN_ROWS * BINS_PER_ROW]; /* each bin is a circular list with no head link */
};

enum bin_end { BIN_FRONT, BIN_BACK };

void bins_add(struct bins *bins, struct bin_entry *entry, enum bin_end end);
void bins_remove(struct bins *bins, struct bin_entry *entry);

/* An entry of at least `bytes` from the lowest bin that has one, or null. The bin of `bytes` itself
 * may hold shorter entries too, and only its first 8 are tried, so a fit can be missed. */
struct bin_entry *bins_fit(const struct bins *bins, uint64_t bytes);

/* The entry after `entry`, going from the highest bin down. Pass null to start. Null at the end. */
struct bin_entry *bins_next(const struct bins *bins, const struct bin_entry *entry);
