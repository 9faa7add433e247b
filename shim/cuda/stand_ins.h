/* Stand-ins: handles of ours that the program gets from cuMemCreate, so that the pages behind them
 * can move. This module decides which calls get a stand-in, and finds the driver's own handle for
 * the calls that need it. */
#pragma once

#include "shim/cuda/device.h"

/* Whether a cuMemCreate with these arguments can get a stand-in, whose pages may be on the host. */
bool stand_in_would_do(const struct device *device, size_t bytes,
                       const CUmemAllocationProp *properties, unsigned long long flags);

/* The pool's request for a cuMemCreate. The caller fills in `tag` and `effort`. */
struct page_request stand_in_request(const struct device *device, size_t bytes,
                                     const CUmemAllocationProp *properties);

/* If `properties` ask for fabric handles, tests with one page whether the driver has them, and
 * returns its refusal or CUDA_SUCCESS. PyTorch learns that from its first cuMemCreate, so the
 * answer must not come from GPUSHIM_LIMIT or a host page. It takes out-of-memory for a yes, and
 * could then fail for good, so on a full card a caller that `can_do_without` them is refused. */
CUresult stand_in_probe(const CUmemAllocationProp *properties, bool can_do_without);

/* The properties that the program asked for, rebuilt from a stand-in's traits. */
CUmemAllocationProp stand_in_properties(CUdevice ordinal, uint32_t traits);
/* The properties to create a frame on the card with. It is exportable if `device->lends`. */
CUmemAllocationProp stand_in_frame_properties(const struct device *device, uint32_t frame_traits);

/* The device whose pool has this stand-in, or null for any other handle. */
struct device *stand_in_find(CUmemGenericAllocationHandle handle, struct stand_in_info *info);

/* For a call that shares the memory: if `*handle` is a stand-in, replaces it with the driver's
 * handle, and the memory then stays on the card for good. An error is logged under the name
 * `function`. Call it outside the gate. */
CUresult stand_in_unwrap(CUmemGenericAllocationHandle *handle, const char *function);
