/* The search for pointers in the host memory that a call names or uploads.
 *
 * Up to 1 MiB is searched whole. Of anything longer the first 16 KiB are, and the rest if they hold
 * a pointer. Pointers to pinned memory are followed. Memory that cannot be read is left alone. */
#pragma once

#include "shim/cuda/paging/usage.h"

/* Adds the words that its sources hold now. */
void sources_search(struct usage *usage);
