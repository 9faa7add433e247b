/* Tensors on an expandable segment, which are reported as PyTorch's allocator reports them. */
#pragma once

#include "tests/support/harness/movable.h"

#include <dlfcn.h>
#include <string.h>

#define SEGMENT_PAGE (32 * MIB)
enum { SEGMENT_PAGES = 64 };

struct segment {
  CUdeviceptr base;
  CUmemGenericAllocationHandle pages[SEGMENT_PAGES]; /* 0 where none is mapped */
  size_t allocated;
};

static inline void segment_report(struct segment *segment, size_t offset, int64_t bytes) {
  struct where {
    int8_t type, index;
  };
  void (*report)(uint64_t, int64_t, size_t, size_t, struct where) = NULL;
  void *found = dlsym(RTLD_DEFAULT, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
  memcpy((void *)&report, (const void *)&found, sizeof found);
  segment->allocated += (size_t)bytes;
  report(segment->base + offset, bytes, segment->allocated, SEGMENT_PAGES * SEGMENT_PAGE,
         (struct where){1, 0});
}

static inline void segment_map(struct segment *segment, size_t offset, size_t bytes) {
  CUmemAllocationProp properties = device_pages();
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (!segment->base)
    OK(cuMemAddressReserve(&segment->base, SEGMENT_PAGES * SEGMENT_PAGE, 0, 0, 0));
  for (size_t i = offset / SEGMENT_PAGE; i * SEGMENT_PAGE < offset + bytes; i++) {
    if (segment->pages[i]) continue;
    OK(cuMemCreate(&segment->pages[i], SEGMENT_PAGE, &properties, 0));
    OK(cuMemMap(segment->base + i * SEGMENT_PAGE, SEGMENT_PAGE, 0, segment->pages[i], 0));
    OK(cuMemSetAccess(segment->base + i * SEGMENT_PAGE, SEGMENT_PAGE, &access, 1));
  }
}

static inline void segment_unmap(struct segment *segment, size_t offset, size_t bytes) {
  OK(cuCtxSynchronize());
  for (size_t i = offset / SEGMENT_PAGE; i * SEGMENT_PAGE < offset + bytes; i++) {
    if (!segment->pages[i]) continue;
    OK(cuMemUnmap(segment->base + i * SEGMENT_PAGE, SEGMENT_PAGE));
    OK(cuMemRelease(segment->pages[i]));
    segment->pages[i] = 0;
  }
}

static inline CUdeviceptr tensor_begin(struct segment *segment, size_t offset, size_t bytes) {
  segment_map(segment, offset, bytes);
  segment_report(segment, offset, (int64_t)bytes);
  return segment->base + offset;
}

static inline void tensor_end(struct segment *segment, size_t offset, size_t bytes) {
  segment_report(segment, offset, -(int64_t)bytes);
}
