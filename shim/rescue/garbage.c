#include "shim/rescue/garbage.h"

#include "shim/base/clock.h"
#include "shim/cuda/capture.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"

#include <unistd.h>

/* A count holds for this many times as long as it took. */
enum { COUNT_WEIGHT = 20 };

static struct garbage {
  _Atomic uint64_t counted, expires;
  _Atomic uint64_t
      covered; /* the bytes on the host that the next collection should make room for */
  atomic_bool guessed_wrong;
  _Atomic uint64_t mark;   /* bytes of tensors */
  bool was_at_mark;        /* at the last tick */
  _Atomic pid_t queued_by; /* or 0. The child of a fork inherits the queue */
} all_garbage[DEVICES_MAX];

/* On the main thread, with the GIL. */
static int collect(void *argument) {
  struct device *device = argument;
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  if (atomic_exchange(&garbage->queued_by, 0) != getpid() || capture_is_running()) return 0;
  uint64_t covered = atomic_exchange(&garbage->covered, 0);
  struct tensor_totals before = framework_tensors(device);
  if (covered || python_call_native("gc", "isenabled")) python_call_native("gc", "collect");
  uint64_t freed = minus(before.tensors, framework_tensors(device).tensors);
  if (freed < before.tensors / 8)
    garbage->mark = greater(garbage->mark, before.tensors + before.tensors / 4);
  else if (!garbage->mark)
    garbage->mark = before.tensors;
  if (!covered) return 0;
  if (freed < covered) garbage->guessed_wrong = true;
  garbage->expires = 0;
  /* The framework would reuse the host pages, rather than give them back. */
  void (*empty)(void) = framework_traits(before.framework)->empty_on_main_thread;
  if (empty && !capture_is_running()) empty();
  return 0;
}

void garbage_collect_soon(struct device *device) {
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  if (!atomic_exchange(&garbage->queued_by, getpid()) && !python_call_soon(collect, device))
    garbage->queued_by = 0;
}

uint64_t garbage_count(struct rescue *rescue, uint64_t wanted) {
  struct device *device = rescue->call.device;
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  const struct requester *requester = rescue_requester(rescue);
  const char *counter = framework_traits(requester->framework)->garbage;
  uint64_t tensors = framework_tensors(device).tensors;
  if (!counter || wanted > tensors) return 0;
  uint64_t start = clock_now();
  /* While the main thread has not collected, there may be more by now. */
  if (start >= garbage->expires || (garbage->covered && garbage->counted < wanted)) {
    uint64_t request = (uint64_t)!garbage->guessed_wrong << 8 | (uint64_t)device->card.ordinal;
    garbage->counted = lesser(MIB * framework_ask(requester, counter, request), tensors);
    garbage->expires = start + (clock_now() - start) * COUNT_WEIGHT;
  }
  uint64_t counted = garbage->counted;
  if (counted < wanted) return 0;
  garbage->covered = wanted;
  return counted;
}

void garbage_tick(struct device *device) {
  if (options.flush == TOGGLE_OFF || rescue_is_under_way() || capture_is_running()) return;
  struct garbage *garbage = &all_garbage[device->card.ordinal];
  bool is_at_mark = pool_settings(device->pool)->spill && pool_totals(device->pool).spilled &&
                    framework_tensors(device).tensors > garbage->mark;
  /* Garbage stays until the next tick, and a step's temporaries do not. */
  if (garbage->covered || (is_at_mark && garbage->was_at_mark)) garbage_collect_soon(device);
  garbage->was_at_mark = is_at_mark;
}
