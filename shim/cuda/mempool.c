#include "shim/cuda/mempool.h"

#include <stdlib.h>

static struct memory_pool *_Atomic pools;

/* Keeps a trim away from a pool that is being destroyed. It is taken outside the arena's lock. */
static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;

struct memory_pool *memory_pool_find(CUmemoryPool handle) {
  struct memory_pool *pool = pools;
  while (pool && !(pool->exists && pool->handle == handle)) pool = pool->next;
  return pool;
}

struct memory_pool *memory_pool_get(CUmemoryPool handle) {
  struct memory_pool *pool = memory_pool_find(handle);
  int count = 0;
  if (pool || driver_table.cuDeviceGetCount(&count) != CUDA_SUCCESS) return pool;
  for (CUdevice ordinal = 0; ordinal < count; ordinal++) {
    CUmemoryPool its_default = NULL;
    if (!device_find(ordinal) &&
        driver_table.cuDeviceGetDefaultMemPool(&its_default, ordinal) == CUDA_SUCCESS &&
        its_default == handle)
      (void)device_get(ordinal);
  }
  return memory_pool_find(handle);
}

static struct memory_pool *vacant_record(struct device *device) {
  struct arena *arena = &device->pool.arena;
  for (struct memory_pool *pool = pools; pool; pool = pool->next) {
    if (pool->exists || pool->device != device || arena_tenant_used(arena, &pool->tenant, NULL))
      continue;
    for (int mark = 0; mark < MARKS; mark++) arena_reset_mark(arena, &pool->tenant, mark);
    return pool;
  }
  struct memory_pool *pool = calloc(1, sizeof *pool);
  if (!pool) return NULL;
  pool->device = device;
  arena_add_tenant(arena, &pool->tenant);
  pool->next = pools;
  pools = pool;
  return pool;
}

void memory_pool_add(struct device *device, CUmemoryPool handle, bool plain) {
  cuuint64_t threshold = 0;
  int may_await = 0;
  bool known =
      driver_table.cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold) ==
          CUDA_SUCCESS &&
      driver_table.cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                                         &may_await) == CUDA_SUCCESS;
  lock(&pools_lock);
  struct memory_pool *pool = vacant_record(device);
  if (pool) {
    pool->served = known && plain && device->has_arena;
    pool->tenant.threshold = pool->served ? threshold : 0;
    pool->tenant.may_await = may_await;
    pool->handle = handle;
    pool->exists = true;
  }
  unlock(&pools_lock);
}

CUresult memory_pool_destroy(CUmemoryPool handle) {
  lock(&pools_lock);
  struct memory_pool *pool = memory_pool_find(handle);
  CUresult result = driver_table.cuMemPoolDestroy(handle);
  if (pool && result == CUDA_SUCCESS) {
    pool->exists = false;
    pool->tenant.threshold = 0;
    memory_pools_refresh(pool->device);
  }
  unlock(&pools_lock);
  return result;
}

/* False if the driver would not say who has access. */
static bool adopt_peers(struct device *device, CUmemoryPool handle) {
  int count = 0;
  if (driver_table.cuDeviceGetCount(&count) != CUDA_SUCCESS) return false;
  for (CUdevice peer = 0; peer < count; peer++) {
    if (peer == device->card.ordinal) continue;
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, peer};
    CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    CUresult result = driver_table.cuMemPoolGetAccess(&access, handle, &location);
    if (result == CUDA_SUCCESS && access) result = device_add_peer(device, peer);
    if (result != CUDA_SUCCESS) return false;
  }
  return true;
}

void memory_pools_adopt_default(struct device *device) {
  CUmemoryPool handle = NULL;
  if (driver_table.cuDeviceGetDefaultMemPool(&handle, device->card.ordinal) == CUDA_SUCCESS)
    memory_pool_add(device, handle, adopt_peers(device, handle));
  memory_pools_refresh(device);
}

void memory_pools_refresh(struct device *device) {
  CUmemoryPool handle = NULL;
  bool known = driver_table.cuDeviceGetMemPool(&handle, device->card.ordinal) == CUDA_SUCCESS;
  device->current_pool = known ? memory_pool_find(handle) : NULL;
}

void memory_pools_trim(struct device *device) {
  lock(&pools_lock);
  for (struct memory_pool *pool = pools; pool; pool = pool->next)
    if (pool->exists && pool->device == device) (void)driver_table.cuMemPoolTrimTo(pool->handle, 0);
  unlock(&pools_lock);
}
