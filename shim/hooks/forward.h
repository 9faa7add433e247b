/* Memory that the driver allocates for the program, which the pool only counts. */
#pragma once

#include "shim/frameworks/callers.h"
#include "shim/observe/watch.h"
#include "shim/rescue/rescue.h"

/* The library that called the hook. Use it in the hook's own body. */
#define CALLING_LIBRARY() library_of_caller(__builtin_return_address(0), __builtin_frame_address(0))

/* One attempt, by pool_forward. Drops any stale record of the same key on other devices. */
CUresult forward_once(struct device *device, struct forwarded *allocation,
                      driver_allocator *allocate, const void *arguments);

/* Repeats forward_once for as long as the ladder allows. `call.bytes` and `call.library` are taken
 * from `allocation`. */
CUresult forward_with_rescue(struct call call, struct forwarded *allocation,
                             driver_allocator *allocate, const void *arguments);

/* Carries the ledger's record of a block or an array from forward_before_free, across the driver's
 * free, to forward_after_free. */
struct forwarded_free {
  struct device *device; /* null if no pool counts the memory */
  struct forwarded *allocation;
  uint64_t bytes;
};

struct forwarded_free forward_before_free(enum forwarded_kind kind, uint64_t key);
/* Takes and returns the result of the driver's free. After a failure the memory still counts. */
CUresult forward_after_free(const struct forwarded_free *freeing, CUresult result);

/* Whether `library` is NCCL or its like. Those share their buffers with peers and network cards, so
 * the buffers must never move. */
bool is_for_communication(uint8_t library);
