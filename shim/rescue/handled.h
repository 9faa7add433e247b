/* Out-of-memory errors that the program or its framework has a handler for. The job usually goes
 * on, so only the first that reaches the program's handler gets a warning. The last one is
 * explained in full only if the job then exits with an error, having allocated nothing more. */
#pragma once

#include "shim/explain/failure.h"
#include "shim/rescue/rescue.h"

static inline bool is_handled(const struct failed_call *failed) {
  return failed->readiness == READINESS_READY || failed->readiness == READINESS_INTERNAL;
}

/* Logs a handled error, and keeps a copy of `failure` for the explanation at exit. */
void handled_note(const struct failed_call *failed, const struct failure *failure);

/* Drops that copy. Call when a later error has no handler, and so is the one to explain. */
void handled_forget(void);
