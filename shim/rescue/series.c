#include "shim/rescue/series.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/frameworks/framework.h"
#include "shim/rescue/outcome.h"

/* Before a retry, a framework waits for the device. A smaller request follows at once. */
#define RETRY_DUE (30 * CLOCK_SECOND)
#define SMALLER_DUE CLOCK_SECOND

enum { QUIET_MAX = 16 };

_Thread_local struct series series;

/* Only a process with a device takes it, and the child of such a process only forwards. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct quiet {
  const struct series *owner; /* null if the place is free */
  uint64_t due;
  struct failed_call failed;
} quiet_failures[QUIET_MAX];

/* Takes out a failure that is the owner's, or else due by that time. */
static bool take(const struct series *owner, uint64_t time, struct quiet *taken) {
  SCOPED_LOCK(&lock);
  for (struct quiet *quiet = quiet_failures; quiet < quiet_failures + QUIET_MAX; quiet++) {
    if (!quiet->owner || (owner ? quiet->owner != owner : quiet->due > time)) continue;
    *taken = *quiet;
    quiet->owner = NULL;
    return true;
  }
  return false;
}

void series_resume(uint64_t bytes) {
  KEEP_ERRNO;
  bool is_sequel = series.least <= bytes && bytes <= series.most;
  series.least = series.most = 0;
  struct quiet quiet;
  bool was_awaited = take(&series, 0, &quiet);
  if (was_awaited && is_sequel) return;
  if (was_awaited) outcome_report_failure(&quiet.failed);
  /* A retry that is very late is still the last. */
  if (is_sequel)
    series.waited = 0;
  else
    series_end();
}

void series_await_sequel(const struct failed_call *failed) {
  const struct call *call = &failed->call;
  bool shrinks = framework_traits(failed->framework)->shrinks;
  series.eventful = true;
  series.failures++;
  series.asked = series.stranded = 0;
  series.least = shrinks ? call->bytes / 2 : call->bytes;
  series.most = call->bytes;
  SCOPED_LOCK(&lock);
  for (struct quiet *quiet = quiet_failures; quiet < quiet_failures + QUIET_MAX; quiet++) {
    if (quiet->owner) continue;
    *quiet = (struct quiet){&series, clock_now() + (shrinks ? SMALLER_DUE : RETRY_DUE), *failed};
    return;
  }
}

void series_end(void) { series = (struct series){0}; }

void series_explain_overdue(bool all) {
  struct quiet quiet;
  while (devices() && take(NULL, all ? UINT64_MAX : clock_now(), &quiet))
    outcome_report_failure(&quiet.failed);
}
