/* The hooks that take and drop references to a device's primary context; a green context holds one
 * too. Each holds context_lock_primary, or one thread's retain could hide from another that its
 * release has ended the context. */
#include "shim/cuda/context.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

static pthread_mutex_t *lock_primary(CUdevice ordinal) {
  return shim_is_active() ? context_lock_primary(ordinal) : NULL;
}

static CUresult retain(CUcontext *handle, CUdevice ordinal) {
  pthread_mutex_t *held = lock_primary(ordinal);
  CUresult result = driver()->cuDevicePrimaryCtxRetain(handle, ordinal);
  if (held) pthread_mutex_unlock(held);
  return result;
}

CUresult hook_cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal) {
  RETURN_ATTEMPT_WITH_RESCUE(cuDevicePrimaryCtxRetain, ON_DEVICE(ordinal), retain(handle, ordinal));
}

static CUresult create_green(void *handle, void *resources, CUdevice ordinal, unsigned flags) {
  pthread_mutex_t *held = lock_primary(ordinal);
  CUresult result = driver()->cuGreenCtxCreate(handle, resources, ordinal, flags);
  if (held) pthread_mutex_unlock(held);
  return result;
}

CUresult hook_cuGreenCtxCreate(void *handle, void *resources, CUdevice ordinal, unsigned flags) {
  RETURN_ATTEMPT_WITH_RESCUE(cuGreenCtxCreate, ON_DEVICE(ordinal),
                             create_green(handle, resources, ordinal, flags));
}

/* `unknown` is the answer if the driver has none. */
static bool primary_is_active(CUdevice ordinal, bool unknown) {
  unsigned flags = 0;
  int active = 0;
  CUresult result = driver()->cuDevicePrimaryCtxGetState(ordinal, &flags, &active);
  return result == CUDA_SUCCESS ? active : unknown;
}

static CUresult end_primary(CUresult (*call)(CUdevice), CUdevice ordinal, bool resets) {
  pthread_mutex_t *held = lock_primary(ordinal);
  if (!held) return call(ordinal);
  struct context *context = context_primary(ordinal);
  if (context) context_begin_teardown(context);
  CUresult result = call(ordinal);
  if (context)
    context_end_teardown(context,
                         result == CUDA_SUCCESS && (resets || !primary_is_active(ordinal, true)));
  pthread_mutex_unlock(held);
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

/* True if the device's primary context exists, and we now have a reference to it. That we have no
 * record of it says nothing: another thread may be about to make one. */
static bool pin_primary(CUdevice ordinal) {
  pthread_mutex_t *held = lock_primary(ordinal);
  if (!held) return false;
  CUcontext handle = NULL;
  bool pinned = primary_is_active(ordinal, context_primary(ordinal)) &&
                driver()->cuDevicePrimaryCtxRetain(&handle, ordinal) == CUDA_SUCCESS;
  pthread_mutex_unlock(held);
  return pinned;
}

/* A green context may hold the last reference to its primary one, and does not name its device. Our
 * own references make that last release one that we see. */
CUresult hook_cuGreenCtxDestroy(void *handle) {
  int count = 0;
  if (shim_is_active() && driver()->cuDeviceGetCount(&count) != CUDA_SUCCESS) count = DEVICES_MAX;
  uint64_t pinned = 0;
  for (CUdevice ordinal = 0; ordinal < count; ordinal++)
    if (pin_primary(ordinal)) pinned |= UINT64_C(1) << ordinal;
  CUresult result = driver()->cuGreenCtxDestroy(handle);
  for (; pinned; pinned &= pinned - 1)
    (void)hook_cuDevicePrimaryCtxRelease_v2(__builtin_ctzll(pinned));
  return result;
}
