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
  uint64_t spilled = ceiling ? pool_totals(device->pool).spilled : 0;
  if (!spilled || atomic_exchange(&device->has_said_spill, true)) return;
  /* Fit mode is there to use the host. */
  log_line(device->fits ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
           "spilled %s of device %d to host memory, and up to %s may follow",
           size_text(spilled).text, device->card.ordinal, size_text(minus(ceiling, spilled)).text);
}

bool watch_paging(struct device *device) {
  if (!trace_enabled() || !pool_follows_work(device->pool)) return false;
  pool_collect_waits(device->pool);
  struct traffic traffic = pool_traffic(device->pool);
  trace_paging(device->card.ordinal, &traffic);
  return traffic.peak_host;
}

void watch_move(struct device *device, uint64_t start_ns, uint64_t end_ns, uint64_t bytes) {
  trace_pause(device->card.ordinal, start_ns, end_ns, bytes);
  log_line(LOG_LEVEL_DEBUG, "moved %" PRIu64 " bytes of device %d in %" PRIu64 " us", bytes,
           device->card.ordinal, (end_ns - start_ns) / 1000);
}
