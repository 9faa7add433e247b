/* Stream captures in progress.
 *
 * A context-wide wait or event invalidates any capture in the context, so the two exclude each
 * other: ours are not made while a capture runs anywhere, and a capture starts after them. */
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

/* Brackets a context-wide call. False if it must not be made; there is then nothing to end. */
static inline bool capture_begin_exclusion(struct context *context) {
  atomic_fetch_add(&context->waiters, 1);
  if (!capture_is_running()) return true;
  capture_end_exclusion(context);
  return false;
}

/* Puts the thread in relaxed mode, and returns the mode to restore. */
CUstreamCaptureMode capture_relax(void);
void capture_restore(CUstreamCaptureMode mode);

/* A capture that is not relaxed binds its own thread, and a global one binds the others too. A
 * thread's own mode can exempt it from either. */
bool capture_binds_this_thread(void);

/* Whether the driver might refuse this thread an allocation or a free because of a capture. */
static inline bool capture_may_forbid(void) {
  return atomic_load_explicit(&strict_capture_count, memory_order_relaxed) &&
         capture_binds_this_thread();
}

/* Whether it does, only the driver knows, so it is asked with a block of its own. Like the
 * program's call, a refused one invalidates the capture. A null stream means cuMemFree. */
bool capture_allows_allocation(CUstream stream);
CUresult capture_result_of_free(struct device *device, CUstream stream);

/* Around the driver's call that begins a capture. `stream` is never null. */
struct capture *capture_before_begin(CUstream stream, CUstreamCaptureMode mode);
void capture_after_begin(struct capture *capture, bool begun);

/* The stream's capture, if it began one, is over. */
void capture_forget_stream(CUstream stream);
void capture_forget_context(const struct context *context);
