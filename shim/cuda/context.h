/* A record for each context that the process has used. Records are reused and never freed.
 *
 * A green context has no record: its blocks and events belong to its device's primary context. */
#pragma once

#include "shim/cuda/events.h"
#include "shim/cuda/mempool.h"
#include "shim/cuda/paging/channels.h"
#include "shim/cuda/paging/timers.h"

#include <pthread.h>

struct context {
  _Atomic uint64_t id; /* cuCtxGetId's id plus one, or 0 if the context is gone */
  _Atomic CUcontext handle;
  struct device *device;
  struct context *next;
  CUstream stream; /* private, and idle but for a moment: it returns and fills blocks */
  _Atomic bool primary;
  bool vacant;
  atomic_uint waiters; /* threads in a context-wide call of ours; see capture.h */
  /* Read-locked by our own calls in the context, and write-locked while it may be destroyed. */
  pthread_rwlock_t teardown_lock;
  struct device *suspended; /* movers_suspend's result; under teardown_lock's write lock */
  struct context_cache *cache;
  struct spare_events events;
  struct channels channels;
  struct timers timers;
};

/* The head of the list of records, which can be walked without a lock. The list includes contexts
 * that are gone, whose `id` is 0. */
struct context *contexts(void);

/* Finds or makes the record. Null if the driver has no usable context by this handle. For a green
 * context it returns the primary one's record and sets `*green`. `green` may be null. */
struct context *context_get(CUcontext handle, bool *green);
/* context_get for the current context. Also null after a kernel's fault, so that the caller
 * forwards its call and the driver reports the fault. */
struct context *context_current(bool *green);
/* Call after cuCtxCreate. A context that was not noted here counts as a primary one. */
void context_note_created(CUcontext handle);
/* The context's record, or null if it has none yet. Makes no driver call. */
struct context *context_find(CUcontext handle);
/* The same, for a device's primary context. */
struct context *context_primary(CUdevice ordinal);
/* Takes and returns the lock that is held across each retain, release and reset of the device's
 * primary context. Null if `ordinal` is negative or not below DEVICES_MAX. */
pthread_mutex_t *context_lock_primary(CUdevice ordinal);
/* Call before the library is active, and in a forked child. */
void contexts_reset_primary_locks(void);
/* Makes a record of each primary context that is active. False if that failed. */
bool contexts_find_primaries(void);
/* A context on the device, preferably the current one; null if there is none. */
struct context *context_on(const struct device *device);

/* Makes the context current unless it already is. If `*pushed` is set, call context_pop later. */
CUresult context_push(const struct context *context, bool *pushed);
void context_pop(void);

/* Brackets gpushim's own driver calls in a context, on any thread. Inside the scope the context
 * cannot be destroyed, and the thread is in relaxed capture mode, so it invalidates no capture. */
struct context_scope {
  struct context *context;
  CUstreamCaptureMode mode;
  bool pushed;
};

enum scope_flags {
  SCOPE_CURRENT = 1, /* make the context current */
  SCOPE_NO_WAIT = 2, /* give CUDA_ERROR_NOT_READY rather than wait for a teardown */
};

/* Call context_leave only if context_enter has succeeded. */
CUresult context_enter(struct context *context, unsigned flags, struct context_scope *scope);
void context_leave(struct context_scope *scope);

/* Around a call that may destroy the context. In between, the movers are suspended and no thread
 * can enter a scope of the context. `gone` says whether the call did destroy it. */
void context_begin_teardown(struct context *context);
void context_end_teardown(struct context *context, bool gone);

/* Makes the waits that cuMemFree has put off under GPUSHIM_FREE=async. Call it before memory is
 * really freed or unmapped, since the program may rely on those waits. */
void contexts_finish_postponed(void);
