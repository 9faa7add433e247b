/* Reserves addresses for pages that can go away.
 *
 * Any word that looks like a pointer to such a page counts as one. The driver's own choice of
 * address can begin at 12 GiB, where a pair of small integers looks like a pointer. So under --fit,
 * gpushim asks for addresses that data rarely resembles. */
#pragma once

#include "shim/driver/driver.h"

/* As cuMemAddressReserve, for a caller with no address in mind. */
CUresult addresses_reserve(CUdeviceptr *address, size_t bytes, size_t alignment,
                           unsigned long long flags);
