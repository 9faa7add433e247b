/* GPUSHIM_STACKS for native code: the live blocks, summed by the call that allocated them.
 * Thread-safe; the one lock is taken last. Without host memory, a block goes uncounted. */
#pragma once

#include "shim/frameworks/holders.h"

void sites_add(int device, uint64_t address, uint64_t bytes, uint8_t library, const void *caller);
/* Address 0 stands for all of that library's. */
void sites_remove(int device, uint64_t address, uint8_t library);

/* Both read symbol tables: hold no lock. A peak is given once, and is within 1/16 of the true one.
 */
struct holder_list sites_now(int device);
struct holder_list sites_new_peak(int device);
