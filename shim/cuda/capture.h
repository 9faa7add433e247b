/* Stream captures in progress.
 *
 * A context-wide wait or event invalidates any capture in the context. So gpushim makes no such
 * call while any capture runs, and a capture begins only after those under way have ended. */
#pragma once

#include "shim/base/wait.h"
#include "shim/cuda/context.h"

extern _Atomic unsigned capture_count;
extern _Atomic unsigned strict_capture_count; /* those that are not relaxed */

static inline bool capture_is_running(void) { return atomic_load(&capture_count); }

static inline void capture_end_exclusion(struct context *context) {
  atomic_fetch_sub(&context->waiters, 1);
  if (capture_is_running()) wake_all(&context->waiters);
}

/* Call before a context-wide wait or event, and capture_end_exclusion after it. False if a capture
 * is running: then make neither the call nor capture_end_exclusion. */
static inline bool capture_begin_exclusion(struct context *context) {
  atomic_fetch_add(&context->waiters, 1);
  if (!capture_is_running()) return true;
  capture_end_exclusion(context);
  return false;
}

/* Puts the thread in relaxed mode, and returns the mode to restore. */
CUstreamCaptureMode capture_relax(void);
void capture_restore(CUstreamCaptureMode mode);

/* Whether a running capture restricts this thread's calls. A capture that is not relaxed restricts
 * the thread that began it, and a global one restricts the others too. The thread's own capture
 * mode can exempt it from either. */
bool capture_binds_this_thread(void);

/* Whether the driver might refuse this thread an allocation or a free because of a capture. */
static inline bool capture_may_forbid(void) {
  return atomic_load_explicit(&strict_capture_count, memory_order_relaxed) &&
         capture_binds_this_thread();
}

/* These find out whether the driver really refuses, by allocating and freeing one byte. A refusal
 * invalidates the capture, as it would bare. For capture_result_of_free, a null stream means
 * cuMemFree. */
bool capture_allows_allocation(CUstream stream);
CUresult capture_result_of_free(struct device *device, CUstream stream);

/* Around the driver's call that begins a capture. `stream` is never null. */
struct capture *capture_before_begin(CUstream stream, CUstreamCaptureMode mode);
void capture_after_begin(struct capture *capture, bool begun);

/* Count the capture that was begun on the stream, or every capture in the context, as ended. */
void capture_forget_stream(CUstream stream);
void capture_forget_context(const struct context *context);
