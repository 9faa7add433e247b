/* Out-of-memory errors that the program has a handler for. The job usually goes on, so only the
 * first gets a line in the log, and the last is explained in full only if the job then fails. */
#pragma once

#include "shim/explain/failure.h"
#include "shim/rescue/rescue.h"

static inline bool is_handled(const struct failed_call *failed) {
  return failed->readiness == READINESS_READY || failed->readiness == READINESS_INTERNAL;
}

/* `failure` describes it, and is copied. */
void handled_note(const struct failed_call *failed, const struct failure *failure);

/* A later error has reached the program, and is the one to explain. */
void handled_forget(void);
