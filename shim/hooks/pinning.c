/* The hooks for pinned host memory. Pinning needs page tables on the card, so it climbs the ladder
 * if the card is nearly full. The memory can hold pointers, so it is recorded while pages may be
 * unmapped. */
#include "shim/cuda/paging/pinned.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

static bool is_tracked(void) { return shim_is_active() && blind_may_unmap(); }

static void track(void *start, size_t bytes, bool is_registered) {
  if (!pinned_add(start, bytes, is_registered))
    (void)blind_keep_mapped("there was no room for a record of pinned memory");
}

static CUresult allocate_with_flags(void **start, size_t bytes, unsigned flags) {
  RETURN_WITH_RESCUE(cuMemHostAlloc, FOR_HOST, start, bytes, flags);
}

CUresult hook_cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
  CUresult result = allocate_with_flags(start, bytes, flags);
  if (result == CUDA_SUCCESS && start && is_tracked()) track(*start, bytes, false);
  return result;
}

static CUresult allocate(void **start, size_t bytes) {
  RETURN_WITH_RESCUE(cuMemAllocHost_v2, FOR_HOST, start, bytes);
}

CUresult hook_cuMemAllocHost_v2(void **start, size_t bytes) {
  CUresult result = allocate(start, bytes);
  if (result == CUDA_SUCCESS && start && is_tracked()) track(*start, bytes, false);
  return result;
}

static CUresult pin(void *start, size_t bytes, unsigned flags) {
  RETURN_WITH_RESCUE(cuMemHostRegister_v2, FOR_HOST, start, bytes, flags);
}

/* I/O memory gets no record, so it is not searched: reading a device's registers can change
 * them. */
CUresult hook_cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) {
  CUresult result = pin(start, bytes, flags);
  if (result == CUDA_SUCCESS && !(flags & CU_MEMHOSTREGISTER_IOMEMORY) && is_tracked())
    track(start, bytes, true);
  return result;
}

static CUresult unpin(CUresult (*call)(void *), void *start) {
  struct pinned removed;
  bool was_tracked = is_tracked() && pinned_remove(start, &removed);
  CUresult result = call(start);
  if (result != CUDA_SUCCESS && was_tracked && removed.context->id == removed.context_id)
    track(start, removed.span.bytes, removed.is_registered);
  return work_note_result(result);
}

CUresult hook_cuMemFreeHost(void *start) { return unpin(driver()->cuMemFreeHost, start); }
CUresult hook_cuMemHostUnregister(void *start) {
  return unpin(driver()->cuMemHostUnregister, start);
}
