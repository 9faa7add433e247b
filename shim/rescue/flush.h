/* Step 5 of the ladder: ask the program's reclaim callbacks, PyTorch, CuPy and Numba to free what
 * they cache. An allocator that is on the requester's stack is never called.
 *
 * The callbacks and each framework get a helper thread of their own, so one that is stuck behind a
 * lock holds up neither the others nor, beyond the deadline, the requester. */
#pragma once

#include "shim/frameworks/callers.h"

#include <stdbool.h>
#include <stdint.h>

/* True if a cache or a callback was asked, so that the failed call is worth trying again. With no
 * framework loaded and no callback, or on a helper, it returns false at once. Keeps errno.
 *
 * Each helper first calls `enter(argument)`, if `enter` is not null, to make a context of `device`
 * current. A helper may outlive this call, so `argument` must be a plain handle.
 *
 * `bytes` is the size of the failed allocation. It must be 0 for any other call, such as loading a
 * module or creating a context: the CUDA runtime holds locks around those, so the requester's GIL
 * is not released.
 *
 * If the requester keeps the GIL, only PyTorch's cache can be emptied, without Python. That needs
 * `needs_no_gil` to be non-null and to return true, meaning that PyTorch will not want the GIL
 * under its lock.
 *
 * It waits for 2 s, counted anew from each flush_progress, and a minute at most. A helper that
 * missed its deadline is not waited for again. Later helpers for that cache get 0.1 s, until one is
 * on time or 30 s pass without a miss.
 *
 * Call it with no lock held. Do not call it during a stream capture, which a framework's cudaFree
 * would invalidate, nor for a device on which the process has no context. */
bool flush_caches(const struct requester *requester, int device, uint64_t bytes,
                  bool (*needs_no_gil)(void), void (*enter)(void *), void *argument);

/* As flush_caches, but leaves out the reclaim callbacks. For the background thread, which has no
 * failed call. */
bool flush_frameworks(int device, void (*enter)(void *), void *argument);

/* Every hook that frees calls this. On a helper it restarts the timeout; elsewhere it does
 * nothing. */
void flush_progress(void);

/* In the child: forgets the parent's helpers and keeps the callbacks. */
void flush_after_fork(void);
