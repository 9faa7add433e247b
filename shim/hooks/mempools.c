/* The hooks for the program's mempools. The driver answers each call first. The arena then follows
 * the new setting, or adds its own bytes to the driver's figure. */
#include "shim/cuda/mempool.h"
#include "shim/hooks/hook.h"

#include <string.h>

/* Whatever later versions put after the fields of CUDA 12.0, such as a cap, must be unset. The
 * arena's pages are in no locality domain. */
static bool is_plain(const CUmemPoolProps *properties) {
  const unsigned char *bytes = (const unsigned char *)properties;
  for (size_t i = offsetof(CUmemPoolProps, win32SecurityAttributes); i < sizeof *properties; i++)
    if (bytes[i]) return false;
  return properties->handleTypes == CU_MEM_HANDLE_TYPE_NONE &&
         properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

/* A failure to map the pages is left to the next call that needs them. */
static void note_type(CUmemAllocationType type) {
  if ((int)type == ALLOCATION_MANAGED && shim_is_active()) (void)blind_keep_mapped(MANAGED_MEMORY);
}

CUresult hook_cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
  CUresult result = driver()->cuMemPoolCreate(handle, properties);
  if (result == CUDA_SUCCESS) note_type(properties->allocType);
  if (result != CUDA_SUCCESS || !shim_is_active() ||
      properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
    return result;
  struct device *device = device_at(properties->location);
  if (device) mempool_add(device, *handle, is_plain(properties));
  return result;
}

/* A locality domain has a default mempool of its own, which only these calls give out. */
static CUresult note_given_out(CUresult result, const CUmemoryPool *handle,
                               const CUmemLocation *location) {
  if (result != CUDA_SUCCESS || !shim_is_active() ||
      (int)location->type != LOCATION_LOCALITY_DOMAIN)
    return result;
  struct device *device = device_at(*location);
  if (device && !mempool_find(*handle)) mempool_add(device, *handle, false);
  return result;
}

CUresult hook_cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location,
                                     CUmemAllocationType type) {
  note_type(type);
  return note_given_out(driver()->cuMemGetDefaultMemPool(handle, location, type), handle, location);
}

CUresult hook_cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location,
                              CUmemAllocationType type) {
  note_type(type);
  return note_given_out(driver()->cuMemGetMemPool(handle, location, type), handle, location);
}

CUresult hook_cuMemPoolDestroy(CUmemoryPool handle) {
  return shim_is_active() ? mempool_destroy(handle) : driver()->cuMemPoolDestroy(handle);
}

/* The mempool's record, if the driver has accepted the call. */
static struct mempool *accepted(CUresult result, CUmemoryPool handle) {
  return result == CUDA_SUCCESS && shim_is_active() ? mempool_find(handle) : NULL;
}

/* Which high-water mark an attribute is, or -1. */
static int mark_of(CUmemPool_attribute attribute) {
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) return MARK_USED;
  return attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH ? MARK_RESERVED : -1;
}

/* The arena reserves only what is used: cuMemGetInfo has counted the rest as free. */
CUresult hook_cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute,
                                    void *value) {
  CUresult result = driver()->cuMemPoolGetAttribute(handle, attribute, value);
  struct mempool *mempool = accepted(result, handle);
  int mark = mark_of(attribute);
  if (!mempool || (mark < 0 && attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT &&
                   attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
    return result;
  uint64_t high[MARKS];
  uint64_t used = account_used(mempool->account, high);
  cuuint64_t bytes = 0;
  memcpy(&bytes, value, sizeof bytes);
  /* The two shares need not have peaked together, so their marks do not add up. */
  cuuint64_t forwarded = 0;
  if (mark >= 0)
    (void)driver()->cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &forwarded);
  bytes = mark < 0 ? bytes + used : greater(bytes, high[mark] + forwarded);
  memcpy(value, &bytes, sizeof bytes);
  return result;
}

CUresult hook_cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute,
                                    void *value) {
  CUresult result = driver()->cuMemPoolSetAttribute(handle, attribute, value);
  struct mempool *mempool = accepted(result, handle);
  if (!mempool) return result;
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && mempool->served) {
    cuuint64_t threshold = 0;
    memcpy(&threshold, value, sizeof threshold);
    account_set_threshold(mempool->account, threshold);
  } else if (attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES) {
    int allowed = 0;
    memcpy(&allowed, value, sizeof allowed);
    account_allow_waits(mempool->account, allowed);
  } else if (mark_of(attribute) >= 0) {
    account_reset_mark(mempool->account, (enum mark)mark_of(attribute));
  }
  return result;
}

CUresult hook_cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc *access, size_t count) {
  CUresult result = driver()->cuMemPoolSetAccess(handle, access, count);
  struct mempool *mempool = accepted(result, handle);
  for (size_t i = 0; mempool && mempool->served && result == CUDA_SUCCESS && i < count; i++) {
    if (access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    if (access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE)
      result = device_add_peer(mempool->device, access[i].location.id);
    else
      mempool->served = false;
  }
  return result;
}

CUresult hook_cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  CUresult result = driver()->cuMemPoolTrimTo(handle, keep);
  struct mempool *mempool = accepted(result, handle);
  if (!mempool || !mempool->served) return result;
  (void)pool_trim_arena(mempool->device->pool, minus(keep, account_used(mempool->account, NULL)));
  return result;
}

static CUresult note_new_current_mempool(CUresult result) {
  for (struct device *device = devices(); device; device = device->next) mempools_refresh(device);
  return result;
}

CUresult hook_cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
  return note_new_current_mempool(driver()->cuDeviceSetMemPool(ordinal, handle));
}

CUresult hook_cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type,
                              CUmemoryPool handle) {
  return note_new_current_mempool(driver()->cuMemSetMemPool(location, type, handle));
}
