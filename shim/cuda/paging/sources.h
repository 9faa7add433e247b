/* The search for pointers in the host memory that a call points to or uploads.
 *
 * Memory of up to 1 MiB is searched whole. In longer memory the first 16 KiB are searched, and the
 * rest only if those hold a pointer. Pointers to pinned memory are followed. Memory that cannot be
 * read is skipped. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Searches `usage->sources` as they are now, and adds the words that it finds to `usage`. */
void sources_search(struct usage *usage);
