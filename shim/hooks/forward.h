/* Memory that the driver allocates for the program, which the pool only counts. */
#pragma once

#include "shim/frameworks/callers.h"
#include "shim/observe/watch.h"
#include "shim/rescue/rescue.h"

/* The library that called the hook. Use it in the hook's own body. */
#define CALLING_LIBRARY() library_of_caller(__builtin_return_address(0), __builtin_frame_address(0))

/* One attempt: pool_forward. */
CUresult forward_once(struct device *device, struct forwarded *allocation,
                      driver_allocator *allocate, const void *arguments);

/* As many as the ladder allows. The call's size and library are the allocation's. */
CUresult forward_with_rescue(struct call call, struct forwarded *allocation,
                             driver_allocator *allocate, const void *arguments);

/* Around the driver's free of a block or an array that a pool may count. */
struct forwarded_free {
  struct device *device; /* null if none does */
  struct forwarded *allocation;
  uint64_t bytes;
};

struct forwarded_free forward_before_free(enum forwarded_kind kind, uint64_t key);
/* Returns `result`. */
CUresult forward_after_free(const struct forwarded_free *freeing, CUresult result);

/* NCCL and its like share their buffers with peers and network cards, so those never move. */
bool is_for_communication(uint8_t library);
