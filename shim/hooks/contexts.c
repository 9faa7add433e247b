/* Contexts come and go here. One takes hundreds of MiB, and takes its blocks along when it goes. */
#include "shim/context.h"
#include "shim/rescue.h"

static CUresult note_created(CUresult result, const CUcontext *handle) {
  if (result == CUDA_SUCCESS && shim_is_active()) context_note_created(*handle);
  return result;
}

static CUresult create_v2(CUcontext *handle, unsigned flags, CUdevice ordinal) {
  RETURN_WITH_RESCUE(cuCtxCreate_v2, ON_DEVICE(ordinal), handle, flags, ordinal);
}

static CUresult create_v3(CUcontext *handle, void *affinities, int count, unsigned flags,
                          CUdevice ordinal) {
  RETURN_WITH_RESCUE(cuCtxCreate_v3, ON_DEVICE(ordinal), handle, affinities, count, flags, ordinal);
}

static CUresult create_v4(CUcontext *handle, void *parameters, unsigned flags, CUdevice ordinal) {
  RETURN_WITH_RESCUE(cuCtxCreate_v4, ON_DEVICE(ordinal), handle, parameters, flags, ordinal);
}

CUresult hook_cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice ordinal) {
  return note_created(create_v2(handle, flags, ordinal), handle);
}

CUresult hook_cuCtxCreate_v3(CUcontext *handle, void *affinities, int count, unsigned flags,
                             CUdevice ordinal) {
  return note_created(create_v3(handle, affinities, count, flags, ordinal), handle);
}

CUresult hook_cuCtxCreate_v4(CUcontext *handle, void *parameters, unsigned flags,
                             CUdevice ordinal) {
  return note_created(create_v4(handle, parameters, flags, ordinal), handle);
}

CUresult hook_cuGreenCtxCreate(void *handle, void *resources, CUdevice ordinal, unsigned flags) {
  RETURN_WITH_RESCUE(cuGreenCtxCreate, ON_DEVICE(ordinal), handle, resources, ordinal, flags);
}

/* A retain between the last release and our look at the state would hide that the context ended.
 * Null until the process has used the device, when there is no record to go stale. */
static pthread_mutex_t *hold_primary(CUdevice ordinal) {
  struct device *device = device_find(ordinal);
  if (device) lock(&device->primary_lock);
  return device ? &device->primary_lock : NULL;
}

static CUresult retain(CUcontext *handle, CUdevice ordinal) {
  pthread_mutex_t *held = hold_primary(ordinal);
  CUresult result = driver()->cuDevicePrimaryCtxRetain(handle, ordinal);
  if (held) unlock(held);
  return result;
}

CUresult hook_cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal) {
  if (!shim_is_active()) return driver()->cuDevicePrimaryCtxRetain(handle, ordinal);
  CUresult result = retain(handle, ordinal);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  struct rescue rescue;
  rescue_begin(&rescue, (struct call){.function = "cuDevicePrimaryCtxRetain", ON_DEVICE(ordinal)});
  while (rescue_again(&rescue, result)) result = retain(handle, ordinal);
  return result;
}

static bool primary_is_gone(CUdevice ordinal) {
  unsigned flags = 0;
  int active = 1;
  return driver()->cuDevicePrimaryCtxGetState(ordinal, &flags, &active) == CUDA_SUCCESS && !active;
}

static CUresult end_primary(CUresult (*call)(CUdevice), CUdevice ordinal, bool resets) {
  pthread_mutex_t *held = hold_primary(ordinal);
  if (!held) return call(ordinal);
  struct context *context = context_primary(ordinal);
  if (context) context_begin_teardown(context);
  CUresult result = call(ordinal);
  if (context)
    context_end_teardown(context, result == CUDA_SUCCESS && (resets || primary_is_gone(ordinal)));
  unlock(held);
  return result;
}

CUresult hook_cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return end_primary(driver()->cuDevicePrimaryCtxRelease, ordinal, false);
}

CUresult hook_cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  return end_primary(driver()->cuDevicePrimaryCtxRelease_v2, ordinal, false);
}

CUresult hook_cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return end_primary(driver()->cuDevicePrimaryCtxReset, ordinal, true);
}

CUresult hook_cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  return end_primary(driver()->cuDevicePrimaryCtxReset_v2, ordinal, true);
}

/* True if we have a record of the device's primary context, and now a reference to it too. */
static bool pin_primary(struct device *device) {
  CUdevice ordinal = device->card.ordinal;
  CUcontext handle = NULL;
  lock(&device->primary_lock);
  bool pinned = context_primary(ordinal) && !primary_is_gone(ordinal) &&
                driver()->cuDevicePrimaryCtxRetain(&handle, ordinal) == CUDA_SUCCESS;
  unlock(&device->primary_lock);
  return pinned;
}

/* A green context may hold the last reference to its primary one, and does not name its device. Our
 * own references make that last release one that we see. */
CUresult hook_cuGreenCtxDestroy(void *handle) {
  uint64_t pinned = 0;
  for (struct device *device = devices(); device; device = device->next)
    if (pin_primary(device)) pinned |= UINT64_C(1) << device->card.ordinal;
  CUresult result = driver()->cuGreenCtxDestroy(handle);
  for (; pinned; pinned &= pinned - 1)
    (void)hook_cuDevicePrimaryCtxRelease_v2(__builtin_ctzll(pinned));
  return result;
}

static CUresult destroy(CUresult (*call)(CUcontext), CUcontext handle) {
  struct context *context = shim_is_active() ? context_find(handle) : NULL;
  if (!context) return call(handle);
  context_begin_teardown(context);
  CUresult result = call(handle);
  context_end_teardown(context, result == CUDA_SUCCESS);
  return result;
}

CUresult hook_cuCtxDestroy(CUcontext handle) { return destroy(driver()->cuCtxDestroy, handle); }

CUresult hook_cuCtxDestroy_v2(CUcontext handle) {
  return destroy(driver()->cuCtxDestroy_v2, handle);
}

/* Detaching needs the context current, and pops it only if that destroyed it. */
CUresult hook_cuCtxDetach(CUcontext handle) {
  struct context *context = shim_is_active() ? context_find(handle) : NULL;
  if (!context) return driver()->cuCtxDetach(handle);
  context_begin_teardown(context);
  CUresult result = driver()->cuCtxDetach(handle);
  CUcontext current = NULL;
  (void)driver()->cuCtxGetCurrent(&current);
  context_end_teardown(context, result == CUDA_SUCCESS && current != handle);
  return result;
}

static CUresult enable_peer(CUcontext peer, unsigned flags) {
  RETURN_WITH_RESCUE(cuCtxEnablePeerAccess, IN_CONTEXT, peer, flags);
}

/* The driver's free waits for the peers' work as well, which ours does not. */
CUresult hook_cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  CUresult result = enable_peer(peer, flags);
  struct context *owner =
      result == CUDA_SUCCESS && shim_is_active() ? context_get(peer, NULL) : NULL;
  if (!owner) return result;
  owner->home.shared = true;
  const struct context *user = owner->device->pool.settings.spill ? context_current(NULL) : NULL;
  if (user) (void)device_add_peer(owner->device, user->device->card.ordinal);
  return result;
}
