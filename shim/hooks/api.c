#include "shim/hooks/api.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/cuda/cards.h"
#include "shim/options/options.h"
#include "shim/rescue/callbacks.h"

#include <string.h>

/* The options are loaded at the first CUDA call, which may not have come yet. */
int gpushim_v1_active(void) {
  struct options parsed;
  options_read(&parsed);
  return parsed.mode != MODE_OFF;
}

uint64_t gpushim_v1_add_reclaim_callback(gpushim_reclaim_callback callback, void *user) {
  if (!callback || !gpushim_v1_active()) return 0;
  uint64_t handle = callbacks_add(callback, user);
  if (!handle)
    log_line(LOG_LEVEL_WARN, "reclaim callback refused: %d are registered already", CALLBACKS_MAX);
  return handle;
}

int gpushim_v1_remove_reclaim_callback(uint64_t handle) { return callbacks_remove(handle); }

uint64_t gpushim_v1_trim(int device) {
  if (device < GPUSHIM_ALL_DEVICES || device >= DEVICES_MAX) return 0;
  KEEP_ERRNO;
  return device_compact(device);
}

/* `size` is that of the caller's struct, which may be from an older or a newer header. */
int gpushim_v1_read_counters(int device, struct gpushim_counters *counters, size_t size) {
  if (!counters || size < sizeof counters->size || device < 0 || device >= DEVICES_MAX) return 0;
  struct card card;
  struct counters own;
  if (!device_describe(device, &card, &own)) return 0;

  struct gpushim_counters all = {.size = size < sizeof all ? size : sizeof all};
#define X(name, unit, help) all.name = own.name;
  PUBLIC_COUNTERS(X)
#undef X
  memcpy(counters, &all, all.size);
  return 1;
}
