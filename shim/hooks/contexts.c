/* The hooks that create, configure and destroy contexts; primary.c has those for primary contexts.
 * Creating a context takes hundreds of MiB of the card, and destroying one frees its blocks. */
#include "shim/cuda/context.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"
#include "shim/rescue/stacks.h"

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
  context_cache_share(owner->cache);
  const struct context *user = context_current(NULL);
  if (!user) return result;
  struct device *device = owner->device;
  atomic_fetch_or(&device->plain_peers, UINT64_C(1) << user->device->card.ordinal);
  if (pool_has_plain_in_arena(device->pool)) device_admit_plain_peers(device);
  return result;
}

static CUresult set_limit(CUlimit limit, size_t value) {
  RETURN_WITH_RESCUE(cuCtxSetLimit, IN_CONTEXT, limit, value);
}

CUresult hook_cuCtxSetLimit(CUlimit limit, size_t value) {
  CUresult result = set_limit(limit, value);
  bool sets_stacks = result == CUDA_SUCCESS && limit == CU_LIMIT_STACK_SIZE && shim_is_active();
  const struct context *context = sets_stacks ? context_current(NULL) : NULL;
  if (context) stacks_note_limit(context, value);
  return result;
}
