/* GPUSHIM_STACKS for native code: the live blocks, summed by the call site that allocated them.
 * Thread-safe; the module's lock is innermost. If malloc fails, the block goes uncounted. */
#pragma once

#include "shim/frameworks/holders.h"

void sites_add(int device, uint64_t address, uint64_t bytes, uint8_t library, const void *caller);
/* An `address` of 0 removes all of the library's blocks on the device. */
void sites_remove(int device, uint64_t address, uint8_t library);

/* The sites that hold most now, or that did at the latest peak. A peak is noted whenever the live
 * bytes pass the previous one by 1/16, and is returned once; after that the list is empty. Both
 * functions read symbol tables from files, so hold no lock. */
struct holder_list sites_now(int device);
struct holder_list sites_new_peak(int device);
