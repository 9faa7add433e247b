#include "shim/rescue/handled.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/base/sizes.h"
#include "shim/explain/explain.h"

#include <stdlib.h>

/* Only a process with a device takes it, and the child of such a process has none. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  struct device *device; /* null if there is nothing to explain */
  uint64_t allocations;  /* the device's at that time */
  struct failure failure;
} last;

/* A job that has got memory since then had gone on. This runs before the library's own handler. */
static void explain_at_exit(int status, void *unused) {
  (void)unused;
  if (!status || !devices() || stack_has_reentered()) return;
  SCOPED_LOCK(&lock);
  if (!last.device || pool_totals(last.device->pool).allocations != last.allocations) return;
  log_line(LOG_LEVEL_ERROR, "this job has failed after an error that it handles:");
  (void)explain_failure(&last.failure);
}

void handled_note(const struct failed_call *failed, const struct failure *failure) {
  static atomic_flag watches = ATOMIC_FLAG_INIT, said = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&watches)) (void)on_exit(explain_at_exit, NULL);
  bool is_first = failed->readiness == READINESS_READY && !atomic_flag_test_and_set(&said);
  log_line(is_first ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
           "%s could not get %s on device %d, and the program's own handler gets the error%s",
           failure->framework, size_text(greater(failure->asked, failure->whole)).text,
           failure->card.ordinal, failure->can_fit ? "; --fit would use host memory instead" : "");
  SCOPED_LOCK(&lock);
  last.device = failed->call.device;
  last.allocations = pool_totals(last.device->pool).allocations;
  last.failure = *failure;
}

void handled_forget(void) {
  SCOPED_LOCK(&lock);
  last.device = NULL;
}
