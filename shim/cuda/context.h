/* The contexts that the process has used. Records are reused and never freed.
 *
 * A green context has none of its own: its blocks and events are those of the primary context. */
#pragma once

#include "shim/cuda/events.h"
#include "shim/cuda/mempool.h"
#include "shim/cuda/paging/channels.h"
#include "shim/cuda/paging/timers.h"

#include <pthread.h>

struct context {
  _Atomic uint64_t id; /* the driver's plus one, or 0 if the context is gone */
  _Atomic CUcontext handle;
  struct device *device;
  struct context *next;
  CUstream stream; /* ours, and idle but for a moment: blocks go back and are filled on it */
  _Atomic bool primary;
  bool vacant;
  atomic_uint waiters; /* threads in a context-wide call of ours; see capture.h */
  /* Read-locked by our own calls in the context, and write-locked while it may be destroyed. */
  pthread_rwlock_t teardown_lock;
  struct device *suspended; /* under that write lock: what movers_suspend gave */
  struct context_cache *cache;
  struct spare_events events;
  struct channels channels;
  struct timers timers;
};

/* The first of a list that can be walked without a lock. It includes those that are gone. */
struct context *contexts(void);

/* Null if the driver has no usable context by this handle. `*green` may be null. */
struct context *context_get(CUcontext handle, bool *green);
/* Null too after a kernel's fault, so that the call goes to the driver and gets that error. */
struct context *context_current(bool *green);
/* A context counts as its device's primary one unless it was seen being created. */
void context_note_created(CUcontext handle);
/* Makes no driver call, and no record. */
struct context *context_find(CUcontext handle);
/* The same, for a device's primary context. */
struct context *context_primary(CUdevice ordinal);
/* Takes the lock on the references to that context, and returns it. Null if there can be no such
 * device. */
pthread_mutex_t *context_lock_primary(CUdevice ordinal);
/* Before the library is active, and in a forked child. */
void contexts_reset_primary_locks(void);
/* Makes a record of each primary context that is active. False if that failed. */
bool contexts_find_primaries(void);
/* Some context on the device, the current one if it will do; or null. */
struct context *context_on(const struct device *device);

/* Makes the context current unless it is. Pop it if it was `*pushed`. */
CUresult context_push(const struct context *context, bool *pushed);
void context_pop(void);

/* One of our own calls in a context, from any thread. It is made in relaxed capture mode, where it
 * cannot invalidate a capture. */
struct context_scope {
  struct context *context;
  CUstreamCaptureMode mode;
  bool pushed;
};

enum scope_flags {
  SCOPE_CURRENT = 1, /* make the context current */
  SCOPE_NO_WAIT = 2, /* give CUDA_ERROR_NOT_READY rather than wait for a teardown */
};

/* After a failure, there is nothing to leave. */
CUresult context_enter(struct context *context, unsigned flags, struct context_scope *scope);
void context_leave(struct context_scope *scope);

/* Around a call that may destroy the context. Our own calls in it stand still meanwhile. */
void context_begin_teardown(struct context *context);
void context_end_teardown(struct context *context, bool gone);

/* Finishes the waits that GPUSHIM_FREE=async has put off, before memory is taken away. */
void contexts_finish_postponed(void);
