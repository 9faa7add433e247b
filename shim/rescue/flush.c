#include "shim/rescue/flush.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/tasks.h"
#include "shim/frameworks/objects.h"
#include "shim/frameworks/python.h"
#include "shim/rescue/callbacks.h"

#include <errno.h>

#define PATIENCE (2 * CLOCK_SECOND)

_Static_assert(DUTY_TORCH == (int)FRAMEWORK_TORCH && DUTY_CUPY == (int)FRAMEWORK_CUPY &&
                   DUTY_NUMBA == (int)FRAMEWORK_NUMBA,
               "a framework is its own duty");

static const struct {
  const char *name;
  const char *function; /* in python_script */
} caches[] = {
    [DUTY_CALLBACKS] = {"a reclaim callback", NULL},
    [DUTY_TORCH] = {"PyTorch", "empty_torch"},
    [DUTY_CUPY] = {"CuPy", "empty_cupy"},
    [DUTY_NUMBA] = {"Numba", "empty_numba"},
};

static unsigned empty_cache(enum duty duty, const struct errand *errand) {
  bool asked = duty == DUTY_CALLBACKS ? callbacks_run(errand->device, errand->bytes)
                                      : python_call(caches[duty].function, (uint64_t)errand->device,
                                                    errand->requester_holds_locks);
  return asked ? DUTY_BIT(duty) : 0;
}

static void report(const struct outcome *outcome) {
  for (size_t duty = 0; duty < sizeof caches / sizeof *caches; duty++) {
    if (outcome->results & DUTY_BIT(duty))
      log_line(LOG_LEVEL_DEBUG, "flush: asked %s to free memory", caches[duty].name);
    if (outcome->late & DUTY_BIT(duty))
      log_line(LOG_LEVEL_INFO, "flush: %s did not finish in time", caches[duty].name);
  }
}

static bool flush(const struct requester *requester, struct errand *errand) {
  unsigned frameworks =
      objects_frameworks() & ~requester->allocators & ~FRAMEWORK_BIT(requester->framework);
  unsigned duties = callbacks_exist() ? DUTY_BIT(DUTY_CALLBACKS) : 0;
  if (!frameworks && !duties) return false;

  enum gil gil = python_gil(requester->from_binding);
  if (gil == GIL_LENDABLE && !errand->bytes) gil = GIL_KEPT;
  if (gil == GIL_NOT_HELD || gil == GIL_LENDABLE) duties |= frameworks;
  if (gil == GIL_KEPT && frameworks)
    log_line(LOG_LEVEL_INFO, "flush: no framework was asked, because %s holds the GIL",
             requester->library);

  /* A tensor's finaliser takes the lock that PyTorch's allocator holds while it asks. */
  errand->requester_holds_locks =
      gil == GIL_LENDABLE || requester->allocators & FRAMEWORK_BIT(FRAMEWORK_TORCH);
  void *loan = gil == GIL_LENDABLE ? python_lend() : NULL;
  struct outcome outcome = errands_run(duties, errand, NULL);
  if (loan) python_take_back(loan);
  report(&outcome);
  return outcome.results || outcome.progressed;
}

bool flush_caches(const struct requester *requester, int device, uint64_t bytes,
                  void (*enter)(void *), void *argument) {
  if (errand_is_this_thread()) return false;
  int saved_errno = errno;
  struct errand errand = {.run = empty_cache,
                          .patience = PATIENCE,
                          .device = device,
                          .bytes = bytes,
                          .enter = enter,
                          .argument = argument};
  bool asked = flush(requester, &errand);
  errno = saved_errno;
  return asked;
}

void flush_progress(void) { errand_progress(); }

void flush_after_fork(void) {
  errands_after_fork();
  callbacks_after_fork();
}
