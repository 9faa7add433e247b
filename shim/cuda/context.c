#include "shim/cuda/context.h"

#include "shim/cuda/capture.h"
#include "shim/cuda/paging/mover.h"
#include "shim/cuda/paging/work.h"
#include "shim/cuda/sharing/borrower.h"
#include "shim/options/options.h"

#include <stdlib.h>

static struct context *_Atomic context_list;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
/* Not in a device's record, since the first retain comes before there is one. */
static pthread_mutex_t primary_locks[DEVICES_MAX];

struct context *contexts(void) {
  return atomic_load_explicit(&context_list, memory_order_acquire);
}

struct context *context_find(CUcontext handle) {
  struct context *context = contexts();
  while (context && !(context->id && context->handle == handle)) context = context->next;
  return context;
}

struct context *context_primary(CUdevice ordinal) {
  struct context *context = contexts();
  while (context && !(context->id && context->primary && context->device->card.ordinal == ordinal))
    context = context->next;
  return context;
}

pthread_mutex_t *context_lock_primary(CUdevice ordinal) {
  if (ordinal < 0 || ordinal >= DEVICES_MAX) return NULL;
  pthread_mutex_lock(&primary_locks[ordinal]);
  return &primary_locks[ordinal];
}

void contexts_reset_primary_locks(void) {
  for (int i = 0; i < DEVICES_MAX; i++) pthread_mutex_init(&primary_locks[i], NULL);
}

static struct context *vacant_record(struct device *device) {
  for (struct context *context = contexts(); context; context = context->next)
    if (context->vacant && context->device == device) return context;
  struct context *context = calloc(1, sizeof *context);
  if (!context || !(context->cache = pool_add_context_cache(device->pool, context))) {
    free(context);
    return NULL;
  }
  context->device = device;
  context->teardown_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
  pthread_mutex_init(&context->events.lock, NULL);
  pthread_mutex_init(&context->timers.lock, NULL);
  context->vacant = true;
  context->next = contexts();
  context_list = context;
  return context;
}

/* With the context current, in relaxed mode. */
static struct context *create(CUcontext handle, uint64_t id, struct device *device, bool primary) {
  pthread_mutex_lock(&creation_lock);
  struct context *context = context_find(handle);
  if (!context && (context = vacant_record(device))) {
    if (driver_table.cuStreamCreate(&context->stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
      spare_events_forget(&context->events);
      spare_events_refill(&context->events);
      timers_prepare(&context->timers, device->fits);
      channels_prepare(context);
      context->vacant = false;
      context->primary = primary;
      context->handle = handle;
      context->id = id;
    } else {
      context = NULL;
    }
  }
  pthread_mutex_unlock(&creation_lock);
  device_listener.running();
  return context;
}

/* The record of a primary context that is active. Someone else, such as a green context, holds a
 * reference to it, so the release here is not the last. */
static struct context *active_primary(CUdevice ordinal) {
  struct context *context = context_primary(ordinal);
  if (context) return context;
  CUcontext handle = NULL;
  if (driver_table.cuDevicePrimaryCtxRetain(&handle, ordinal) != CUDA_SUCCESS) return NULL;
  (void)driver_table.cuDevicePrimaryCtxRelease_v2(ordinal);
  return context_get(handle, NULL);
}

/* Sets `*as_green` if the current context is a green one, which only a stream can tell. Naming the
 * per-thread stream would create it, and its destructor crashes in a forked child. While asking the
 * legacy stream could disturb a capture, a temporary stream is asked. */
static CUresult ask_if_green(void **as_green) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = driver_table.cuStreamIsCapturing(CU_STREAM_LEGACY, &status);
  if (result == CUDA_SUCCESS) return driver_table.cuStreamGetGreenCtx(CU_STREAM_LEGACY, as_green);
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return result;
  CUstream stream = NULL;
  result = driver_table.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  if (result != CUDA_SUCCESS) return result;
  result = driver_table.cuStreamGetGreenCtx(stream, as_green);
  (void)driver_table.cuStreamDestroy_v2(stream);
  return result;
}

static struct context *discover(CUcontext handle, uint64_t id, bool *green, bool primary) {
  if (driver_table.cuCtxPushCurrent_v2(handle) != CUDA_SUCCESS) return NULL;
  CUstreamCaptureMode mode = capture_relax();
  struct context *context = NULL;
  struct device *device = NULL;
  CUdevice ordinal = 0;
  void *as_green = NULL;
  CUresult asked = ask_if_green(&as_green);
  if ((asked == CUDA_SUCCESS || asked == CUDA_ERROR_NOT_SUPPORTED) &&
      driver_table.cuCtxGetDevice(&ordinal) == CUDA_SUCCESS && (device = device_get(ordinal)))
    context = as_green ? active_primary(ordinal) : create(handle, id, device, primary);
  if (green) *green = as_green;
  capture_restore(mode);
  context_pop();
  return context;
}

static void stop_own_calls(struct context *context) {
  struct device *suspended = movers_suspend();
  pthread_rwlock_wrlock(&context->teardown_lock);
  context->suspended = suspended;
  context_cache_begin_teardown(context->cache);
}

static struct context *look_up(CUcontext handle, bool *green, bool primary) {
  unsigned long long id = 0;
  if (!handle || driver_table.cuCtxGetId(handle, &id) != CUDA_SUCCESS) return NULL;
  struct context *context = context_find(handle);
  if (green) *green = false;
  if (context && context->id == id + 1) return context;
  if (context) { /* it was destroyed just now, or by a call that is not hooked */
    stop_own_calls(context);
    /* The record may have gone to another context meanwhile. */
    uint64_t recorded = context->id;
    context_end_teardown(context, recorded && recorded != id + 1 && context->handle == handle);
  }
  return discover(handle, id + 1, green, primary);
}

struct context *context_get(CUcontext handle, bool *green) {
  return look_up(handle, green, true);
}

void context_note_created(CUcontext handle) { (void)look_up(handle, NULL, false); }

struct context *context_current(bool *green) {
  /* Asked about the current context, and only then, the driver also reports a kernel's fault. */
  unsigned long long id = 0;
  if (driver_table.cuCtxGetId(NULL, &id) != CUDA_SUCCESS) return NULL;
  if (green) *green = false;
  for (struct context *context = contexts(); context; context = context->next)
    if (context->id == id + 1) return context;
  CUcontext handle = NULL;
  return driver_table.cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? context_get(handle, green) : NULL;
}

bool contexts_find_primaries(void) {
  int count = 0;
  bool found = driver_table.cuDeviceGetCount(&count) == CUDA_SUCCESS && count <= DEVICES_MAX;
  for (CUdevice ordinal = 0; found && ordinal < count; ordinal++) {
    if (context_primary(ordinal)) continue;
    unsigned flags = 0;
    int active = 0;
    pthread_mutex_t *held = context_lock_primary(ordinal);
    found = driver_table.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) == CUDA_SUCCESS &&
            (!active || active_primary(ordinal));
    pthread_mutex_unlock(held);
  }
  return found;
}

struct context *context_on(const struct device *device) {
  CUcontext current = NULL;
  (void)driver_table.cuCtxGetCurrent(&current);
  struct context *found = NULL;
  for (struct context *context = contexts(); context; context = context->next)
    if (context->id && context->device == device && (!found || context->handle == current))
      found = context;
  return found;
}

CUresult context_push(const struct context *context, bool *pushed) {
  CUcontext current = NULL;
  CUresult result = driver_table.cuCtxGetCurrent(&current);
  *pushed = false;
  if (result != CUDA_SUCCESS || current == context->handle) return result;
  result = driver_table.cuCtxPushCurrent_v2(context->handle);
  *pushed = result == CUDA_SUCCESS;
  return result;
}

/* The program must not be left with our context current, so a failure gets a second try. */
void context_pop(void) {
  CUcontext popped = NULL;
  if (driver_table.cuCtxPopCurrent_v2(&popped) != CUDA_SUCCESS)
    (void)driver_table.cuCtxPopCurrent_v2(&popped);
}

CUresult context_enter(struct context *context, unsigned flags, struct context_scope *scope) {
  if (flags & SCOPE_NO_WAIT ? pthread_rwlock_tryrdlock(&context->teardown_lock)
                            : pthread_rwlock_rdlock(&context->teardown_lock))
    return CUDA_ERROR_NOT_READY;
  *scope = (struct context_scope){.context = context};
  CUresult result = context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if (result == CUDA_SUCCESS && flags & SCOPE_CURRENT)
    result = context_push(context, &scope->pushed);
  if (result == CUDA_SUCCESS)
    scope->mode = capture_relax();
  else
    pthread_rwlock_unlock(&context->teardown_lock);
  return result;
}

void context_leave(struct context_scope *scope) {
  capture_restore(scope->mode);
  if (scope->pushed) context_pop();
  pthread_rwlock_unlock(&scope->context->teardown_lock);
}

static void finish_postponed(struct context *context) {
  if (options.free != FREE_ASYNC) return;
  uint64_t id = context->id;
  CUevent event = context_cache_newest_event(context->cache);
  struct context_scope scope;
  if (!event || context_enter(context, 0, &scope) != CUDA_SUCCESS) return;
  if (context->id == id) (void)driver_table.cuEventSynchronize(event);
  context_leave(&scope);
}

void contexts_finish_postponed(void) {
  for (struct context *context = contexts(); context; context = context->next)
    finish_postponed(context);
}

void context_begin_teardown(struct context *context) {
  finish_postponed(context);
  devices_seal(NULL);
  work_forget_kernels();
  stop_own_calls(context);
}

void context_end_teardown(struct context *context, bool gone) {
  struct device *suspended = context->suspended;
  gone = gone && atomic_exchange(&context->id, 0);
  pthread_rwlock_unlock(&context->teardown_lock);
  if (gone) {
    capture_forget_context(context);
    work_forget_kernels();
    borrowed_blocks_close_context(context);
    for (struct device *device = devices(); device; device = device->next)
      pool_close_context(device->pool, context);
  }
  context_cache_end_teardown(context->cache);
  movers_resume(suspended);
  if (!gone) return;
  /* The driver's mempools give their spare memory back at this point too. */
  pool_trim_to_thresholds(context->device->pool);
  pthread_mutex_lock(&creation_lock);
  context->vacant = true;
  pthread_mutex_unlock(&creation_lock);
}
