#include "shim/rescue/garbage.h"

#include "shim/base/clock.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/context.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/rescue/flush.h"

#include <unistd.h>

#define OVERDUE_AFTER CLOCK_SECOND

static struct garbage {
  _Atomic uint64_t counted; /* bytes, until they are collected */
  _Atomic uint64_t due;     /* for a helper. Each page puts it off, since PyTorch holds its lock */
  _Atomic uint64_t mark;    /* bytes of tensors */
  _Atomic pid_t queued_by;  /* or 0. The child of a fork inherits the queue */
} all_garbage[DEVICES_MAX];

/* On the main thread, with the GIL. */
static int collect(void *argument) {
  struct device *device = argument;
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  if (atomic_exchange(&garbage->queued_by, 0) != getpid() || capture_is_running()) return 0;
  bool was_counted = garbage->counted;
  uint64_t before = framework_tensors(device).tensors;
  if (was_counted || python_call_native("gc", "isenabled")) python_call_native("gc", "collect");
  if (framework_tensors(device).tensors > before - before / 8)
    garbage->mark = greater(garbage->mark, before + before / 4);
  else if (!garbage->mark)
    garbage->mark = before;
  /* PyTorch would reuse the host pages that stood in, rather than give them back. */
  void (*empty)(void) = framework_traits(framework_tensors(device).framework)->empty_on_main_thread;
  if (was_counted && empty && !capture_is_running()) empty();
  if (was_counted) garbage->counted = 0;
  return 0;
}

static void collect_soon(struct device *device) {
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  if (!atomic_exchange(&garbage->queued_by, getpid()) && !python_call_soon(collect, device))
    garbage->queued_by = 0;
}

uint64_t garbage_count(struct rescue *rescue, uint64_t wanted) {
  struct device *device = rescue->call.device;
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  struct context *context = context_on(device);
  garbage->due = clock_now() + OVERDUE_AFTER;
  uint64_t counted = garbage->counted;
  if (counted >= wanted || !context || options.flush == TOGGLE_OFF) return counted;
  counted = MIB * flush_garbage("garbage_in_torch", framework_tensors(device).framework,
                                device->card.ordinal, rescue_make_current, context->handle);
  if (!counted) return 0;
  garbage->due = clock_now() + OVERDUE_AFTER;
  garbage->counted = counted;
  collect_soon(device);
  return counted;
}

void garbage_tick(struct device *device) {
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  struct context *context = context_on(device);
  if (!context || options.flush == TOGGLE_OFF || rescue_is_under_way() || capture_is_running())
    return;
  if (garbage->counted && clock_now() > garbage->due) {
    if (framework_ask(&(struct requester){0}, "is_running", 0) &&
        flush_garbage("collect_torch", framework_tensors(device).framework, device->card.ordinal,
                      rescue_make_current, context->handle))
      garbage->counted = 0;
    garbage->due = clock_now() + OVERDUE_AFTER;
  }
  if (pool_settings(device->pool)->spill && framework_tensors(device).tensors > garbage->mark &&
      pool_totals(device->pool).spilled)
    collect_soon(device);
}
