/* Passes allocations, frees and moves of pages on to the trace and the debug log, and blocks also
 * to sites.h. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

void watch_device(const struct device *device);
void watch_allocation(const struct device *device, enum trace_kind kind, uint64_t address,
                      uint64_t bytes, uint8_t library);
void watch_free(const struct device *device, const struct block_info *block);

/* Logs, once for each device, that data has spilled to host memory. Hold no lock. */
void watch_host_use(struct device *device);
/* Gives the trace a sample of where the pages are. Returns true if tracing is on and paging has
 * used host memory; the background thread then samples more often. Hold no lock. */
bool watch_paging(struct device *device);
void watch_move(struct device *device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes);

/* For the hot path: note_allocation and note_free make no call unless blocks_are_watched. */

static inline bool blocks_are_watched(void) {
  return trace_enabled() || options.log == LOG_LEVEL_DEBUG || options.stacks == STACKS_ON;
}

static inline void note_allocation(const struct device *device, enum trace_kind kind,
                                   uint64_t address, uint64_t bytes, uint8_t library) {
  if (blocks_are_watched()) watch_allocation(device, kind, address, bytes, library);
}

static inline void note_free(const struct device *device, const struct block_info *block) {
  if (blocks_are_watched()) watch_free(device, block);
}
