#include "shim/observe/watch.h"

#include "shim/base/sizes.h"
#include "shim/frameworks/callers.h"
#include "shim/observe/sites.h"

#include <inttypes.h>

void watch_device(const struct device *device) {
  trace_open();
  trace_device(&device->card);
}

void watch_allocation(const struct device *device, enum trace_kind kind, uint64_t address,
                      uint64_t bytes, uint8_t library) {
  trace_allocate(device->card.ordinal, address, bytes, kind, library);
  if (stacks_are_on()) sites_add(device->card.ordinal, address, bytes, library, latest_caller());
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "allocate %" PRIu64 " bytes at %#" PRIx64 " on device %d for %s",
             bytes, address, device->card.ordinal, library_name(library));
}

void watch_free(const struct device *device, const struct block_info *block) {
  trace_free(device->card.ordinal, block->address, block->bytes, block->tag);
  if (stacks_are_on()) sites_remove(device->card.ordinal, block->address, block->tag);
  if (options.log == LOG_LEVEL_DEBUG)
    log_line(LOG_LEVEL_DEBUG, "free %" PRIu64 " bytes at %#" PRIx64 " on device %d", block->bytes,
             block->address, device->card.ordinal);
}

void watch_host_use(struct device *device) {
  uint64_t ceiling = pool_settings(device->pool)->spill;
  if (!ceiling) return;
  struct totals totals = pool_totals(device->pool);
  uint64_t warned = device->spilled_when_warned;
  if (!totals.spilled || totals.spilled / 2 < warned ||
      !atomic_compare_exchange_strong(&device->spilled_when_warned, &warned, totals.spilled))
    return;
  log_line(LOG_LEVEL_WARN,
           "spilled %s of device %d to host memory%s%s %s; so far moved %s and paused for %s",
           size_text(totals.spilled).text, device->card.ordinal,
           warned ? " by now, with " : ", and up to ",
           size_text(minus(ceiling, totals.spilled)).text, warned ? "more allowed" : "may follow",
           size_text(totals.moved).text, time_text(totals.paused_ns).text);
}

void watch_move(struct device *device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes) {
  trace_pause(device->card.ordinal, start_ns, end_ns, bytes);
  watch_host_use(device);
  log_line(LOG_LEVEL_DEBUG, "moved %" PRIu64 " bytes of device %d in %" PRIu64 " us", bytes,
           device->card.ordinal, (end_ns - start_ns) / 1000);
}
