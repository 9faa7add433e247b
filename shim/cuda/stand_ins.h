/* Stand-ins: handles of ours that the program gets from cuMemCreate, so that the pages behind them
 * can move. This decides which calls get one, and finds the driver's handle where a call needs
 * that. */
#pragma once

#include "shim/cuda/device.h"

/* Whether memory with these properties could be on the host instead. */
bool stand_in_would_do(const struct device *device, size_t bytes,
                       const CUmemAllocationProp *properties, unsigned long long flags);

/* All but the tag and the effort. */
struct page_request stand_in_request(const struct device *device, size_t bytes,
                                     const CUmemAllocationProp *properties);

/* PyTorch learns from its first call whether there are fabric handles, so neither the limit nor the
 * host may answer that. Returns the driver's refusal of them, if that is what it would say. A full
 * card leaves the question open, which PyTorch takes for a yes, and would fail on for good. So a
 * caller that `can_do_without` is then refused. */
CUresult stand_in_probe(const CUmemAllocationProp *properties, bool can_do_without);

/* What the program asked for, and what a frame on the card is made with. */
CUmemAllocationProp stand_in_properties(CUdevice ordinal, uint32_t traits);
CUmemAllocationProp stand_in_frame_properties(const struct device *device, uint32_t frame_traits);

/* The device whose pool has this stand-in, or null for any other handle. */
struct device *stand_in_find(CUmemGenericAllocationHandle handle, struct stand_in_info *info);

/* For a call that shares the memory: puts the driver's handle in the place of a stand-in, whose
 * page then stays where it is. An error is explained in the log. Call it outside the gate. */
CUresult stand_in_unwrap(CUmemGenericAllocationHandle *handle, const char *function);
