/* Tells the user why a call ran out of memory, who holds the card and which commands would
 * cure it, in at most EXPLAIN_LINES_MAX lines at the error level.
 *
 * A failure like one that was just explained is only counted, so that a search for a batch size
 * does not flood the log. All calls are thread-safe and keep errno. */
#pragma once

#include "shim/explain/failure.h"
#include "shim/frameworks/holders.h"

enum { EXPLAIN_LINES_MAX = 20 };

/* False if it was only counted. Waits up to 3 s for NVML's list of processes, and then goes without
 * it: hold no lock. */
bool explain_failure(const struct failure *failure);

/* The program has ended on an error of a framework's own, which never reached the driver.
 * `asked` is 0 if the error names no size. */
void explain_refusal(int device, enum framework framework, uint64_t asked);

/* Logs those of a failure, and traces all. */
void explain_holders(const struct holder_list *list);

/* When the job has failed: explains the last failure if it was only counted and of another size,
 * since it may have ended the job. */
void explain_finish(void);

void explain_after_fork(void);
