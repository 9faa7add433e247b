/* Tells the user why a call ran out of memory, who holds the card and which commands would
 * cure it, in at most EXPLAIN_LINES_MAX lines at the error level.
 *
 * A failure like one that was just explained is only counted, so that a search for a batch size
 * does not flood the log. All calls are thread-safe and keep errno. */
#pragma once

#include "shim/explain/failure.h"
#include "shim/frameworks/holders.h"

enum { EXPLAIN_LINES_MAX = 20 };

/* False if the failure was only counted as a repeat, or if neither the log nor the trace is on.
 * Waits up to 3 s for NVML's list of processes, and then goes without it: hold no lock. */
bool explain_failure(const struct failure *failure);

/* Explains an out-of-memory error that ended the program, and that a framework raised by itself
 * with no failure in the driver. `asked` is in bytes, or 0 if the error names no size. */
void explain_refusal(int device, enum framework framework, uint64_t asked);

/* Puts the list in the trace. If it is `at_failure`, also logs it. */
void explain_holders(const struct holder_list *list);

/* Call at exit if the job has failed. The last failure may be what ended the job, so this explains
 * it, if it was only counted and asked for another size than the last one that was explained. */
void explain_finish(void);

void explain_after_fork(void);
