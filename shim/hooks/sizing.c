#include "shim/hooks/sizing.h"

#include "shim/cuda/backend.h"
#include "shim/cuda/context.h"
#include "shim/frameworks/framework.h"
#include "shim/hooks/hook.h"
#include "shim/neighbours/asks.h"
#include "shim/neighbours/shown_card.h"
#include "shim/options/options.h"

static uint64_t real_size(uint64_t total) { return lesser(total, device_limit(total)); }

uint64_t sizing_total(int ordinal, uint64_t total) {
  /* The first answer lasts, whatever the host has later. */
  static _Atomic uint64_t shown[DEVICES_MAX];
  uint64_t real = real_size(total);
  if (!options.card || options.mode != MODE_FIT || ordinal < 0 || ordinal >= DEVICES_MAX)
    return real;
  if (shown[ordinal]) return shown[ordinal];
  if (options.card < real)
    log_line(LOG_LEVEL_WARN,
             "device %d is larger than GPUSHIM_CARD, and shows its own size; GPUSHIM_LIMIT makes a "
             "card smaller",
             ordinal);
  uint64_t size = greater(shown_card_size(ordinal, total, real), real);
  (void)atomic_compare_exchange_strong(&shown[ordinal], &(uint64_t){0}, size);
  return shown[ordinal];
}

struct sizes {
  uint64_t free, total;
};

/* A planner fills the cards in their order. So only the last has the host's share, and a model that
 * fits the cards gets the plan that it gets bare. */
static uint64_t host_share(struct device *device) {
  int count = 0;
  if (driver_table.cuDeviceGetCount(&count) != CUDA_SUCCESS || device->card.ordinal != count - 1)
    return 0;
  uint64_t allowed = minus(pool_settings(device->pool)->spill, pool_totals(device->pool).spilled);
  return lesser(allowed, cuda_backend.host_room(device));
}

/* For a process that may use host memory. */
static struct sizes beyond_the_card(struct device *device, struct sizes real) {
  struct totals totals = pool_totals(device->pool);
  struct sizes shown = {real.free, sizing_total(device->card.ordinal, device->card.total)};
  if (shown.total > real.total) {
    shown.free = lesser(minus(real.free + shown.total - real.total, totals.spilled),
                        minus(shown.total, totals.live));
  }
  bool adds_up = shown.free + totals.live <= shown.total;
  enum view view = adds_up && !device->fits ? VIEW_PLAIN : framework_view_of_card();
  if (view == VIEW_WITH_HOST && device->fits && shown.total == real.total)
    shown.free += host_share(device);
  if (view != VIEW_PLAIN) shown.total = greater(shown.total, shown.free + totals.live);
  return shown;
}

CUresult hook_cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
  struct context *context = shim_is_active() ? context_current(NULL) : NULL;
  if (!context) return driver()->cuMemGetInfo_v2(free_bytes, total);
  struct pool *pool = context->device->pool;
  /* Others may empty their caches as they count them, so that comes before the card's figure. */
  bool counts_neighbours = options.wait || context->device->fits;
  uint64_t offered = counts_neighbours ? neighbours_offer(&context->device->card) : 0;
  pool_collect(pool);
  /* Memory that goes back between the two readings would be missed, so they are made again. */
  struct obtainable obtainable = {0};
  size_t card_free = 0;
  size_t card_total = 0;
  for (int tries = 0; tries < 8; tries++) {
    uint64_t returned = pool_returned(pool);
    CUresult result = driver()->cuMemGetInfo_v2(&card_free, &card_total);
    if (result != CUDA_SUCCESS) return result;
    obtainable = pool_obtainable(pool);
    if (returned == pool_returned(pool)) break;
  }
  struct sizes sizes = {
      lesser(lesser(card_free + obtainable.idle + offered, card_total), obtainable.under_limit),
      real_size(card_total)};
  if (pool_settings(pool)->spill || options.card) sizes = beyond_the_card(context->device, sizes);
  if (total) *total = sizes.total;
  if (free_bytes) *free_bytes = sizes.free;
  return CUDA_SUCCESS;
}

CUresult hook_cuDeviceTotalMem_v2(size_t *total, CUdevice ordinal) {
  CUresult result = driver()->cuDeviceTotalMem_v2(total, ordinal);
  if (result == CUDA_SUCCESS && shim_is_active()) *total = sizing_total(ordinal, *total);
  return result;
}
