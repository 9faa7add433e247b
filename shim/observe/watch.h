/* Each block that is handed out or taken back, for the trace and the debug log. */
#pragma once

#include "shim/cuda/device.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

void tell_allocation(const struct device *device, enum trace_kind kind, struct block_facts block);
void tell_free(const struct device *device, struct block_facts block);

static inline bool blocks_are_watched(void) {
  return trace_enabled() || options.log == LOG_LEVEL_DEBUG;
}

static inline void note_allocation(const struct device *device, enum trace_kind kind,
                                   uint64_t address, uint64_t bytes, uint8_t library) {
  if (blocks_are_watched())
    tell_allocation(device, kind,
                    (struct block_facts){.address = address, .bytes = bytes, .tag = library});
}

static inline void note_free(const struct device *device, const struct block_facts *block) {
  if (blocks_are_watched()) tell_free(device, *block);
}
