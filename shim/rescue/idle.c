#include "shim/rescue/idle.h"

#include "shim/base/clock.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/frameworks/framework.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/garbage.h"
#include "shim/rescue/rescue.h"

#define QUIET_AFTER (150 * MILLISECOND)
/* Only PyTorch shows its use of its cache, so the others are asked again now and then. */
#define AGAIN_AFTER (5 * CLOCK_SECOND)

static struct watch {
  uint64_t activity;
  uint64_t due;
} watches[DEVICES_MAX];

void idle_flush(struct device *device) {
  struct watch *watch = &watches[device->card.ordinal];
  uint64_t activity = framework_tensors(device).reports + pool_totals(device->pool).allocations;
  uint64_t now = clock_now();
  if (activity != watch->activity || rescue_is_under_way())
    *watch = (struct watch){activity, now + QUIET_AFTER};
  if (options.flush == TOGGLE_OFF || now < watch->due || capture_is_running()) return;
  /* A framework's cudaFree waits for the device, under the framework's lock. */
  struct context *context = context_on(device);
  if (!context || backend_context_await(context, now + MILLISECOND) != STATUS_OK) return;
  if (flush_frameworks(device->card.ordinal, rescue_make_current, context->handle))
    (void)device_trim(device->card.ordinal);
  watch->due = clock_now() + AGAIN_AFTER;
}

void idle_drain_cache(struct device *device) {
  static struct drain { uint64_t due, interval; } drains[DEVICES_MAX];
  struct drain *drain = &drains[device->card.ordinal];
  garbage_tick(device);
  if (pool_settings(device->pool)->spill || !pool_may_use_host(device->pool)) return;
  if (!pool_totals(device->pool).spilled) {
    drain->interval = 0;
    return;
  }
  struct context *context = context_on(device);
  if (!context || options.flush == TOGGLE_OFF || clock_now() < drain->due ||
      rescue_is_under_way() || capture_is_running())
    return;
  (void)flush_frameworks(device->card.ordinal, rescue_make_current, context->handle);
  drain->interval = greater(QUIET_AFTER, drain->interval * 3 / 2);
  drain->due = clock_now() + drain->interval;
}
