/* What the trace and the debug log hear of the devices and their blocks. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

void watch_device(const struct device *device);
void watch_allocation(const struct device *device, enum trace_kind kind, uint64_t address,
                      uint64_t bytes, uint8_t library);
void watch_free(const struct device *device, const struct block_info *block);

/* Says what host memory has cost so far: at its first use, and whenever the amount has doubled.
 * Hold no lock. */
void watch_host_use(struct device *device);
void watch_move(struct device *device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes);

/* The same two, with no call unless someone listens. */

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
