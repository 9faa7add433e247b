#include "shim/observe/watch.h"

#include "shim/frameworks/callers.h"

#include <inttypes.h>

void tell_allocation(const struct device *device, enum trace_kind kind, struct block_facts block) {
  trace_allocate(device->card.ordinal, block.address, block.bytes, kind, block.tag);
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "allocate %" PRIu64 " bytes at %#" PRIx64 " on device %d for %s",
             block.bytes, block.address, device->card.ordinal, library_name(block.tag));
}

void tell_free(const struct device *device, struct block_facts block) {
  trace_free(device->card.ordinal, block.address, block.bytes, block.tag);
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "free %" PRIu64 " bytes at %#" PRIx64 " on device %d", block.bytes,
             block.address, device->card.ordinal);
}
