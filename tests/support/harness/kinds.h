/* Every way to take device memory that gpushim counts, behind one pair of calls. */
#pragma once

#include "tests/support/harness/program.h"

/* A case with this runs once for each kind. */
#define EVERY_KIND                                                                                 \
  .each = {"KIND=plain",     "KIND=pitched", "KIND=ordered", "KIND=pooled",                        \
           "KIND=shareable", "KIND=capped",  "KIND=pages",   "KIND=mapped",                        \
           "KIND=array",     "KIND=volume",  "KIND=mipmap"}

struct piece {
  size_t bytes;
  CUdeviceptr address;
  CUmemGenericAllocationHandle pages;
  CUarray array;
  CUmipmappedArray mipmap;
};

/* `bytes` is a multiple of 2 MiB. A "mapped" piece has released its handle, and lives by its
 * mapping alone. */
CUresult piece_take(struct piece *piece, size_t bytes);
void piece_give(const struct piece *piece);
