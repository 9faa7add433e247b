#include "shim/cuda/mempool.h"

#include <pthread.h>
#include <stdlib.h>

static struct mempool *_Atomic mempools;

/* Keeps a trim away from a mempool that is being destroyed. It is taken outside the arena's lock.
 */
static pthread_mutex_t mempools_lock = PTHREAD_MUTEX_INITIALIZER;

static struct mempool *record_of(CUmemoryPool handle) {
  struct mempool *mempool = mempools;
  while (mempool && !(mempool->exists && mempool->handle == handle)) mempool = mempool->next;
  return mempool;
}

struct mempool *mempool_find(CUmemoryPool handle) {
  struct mempool *mempool = record_of(handle);
  return mempool && mempool->device ? mempool : NULL;
}

static struct mempool *vacant_record(struct device *device) {
  for (struct mempool *mempool = mempools; mempool; mempool = mempool->next) {
    if (mempool->exists || mempool->device != device) continue;
    if (device && account_used(mempool->account, NULL)) continue;
    for (enum mark mark = 0; device && mark < MARKS; mark++)
      account_reset_mark(mempool->account, mark);
    return mempool;
  }
  struct mempool *mempool = calloc(1, sizeof *mempool);
  if (!mempool || (device && !(mempool->account = pool_add_account(device->pool, mempool)))) {
    free(mempool);
    return NULL;
  }
  mempool->device = device;
  mempool->next = mempools;
  mempools = mempool;
  return mempool;
}

struct mempool *mempool_get(CUmemoryPool handle) {
  int count = 0;
  if (record_of(handle) || driver_table.cuDeviceGetCount(&count) != CUDA_SUCCESS)
    return mempool_find(handle);
  bool is_elsewhere = true;
  for (CUdevice ordinal = 0; ordinal < count; ordinal++) {
    CUmemoryPool its_default = NULL;
    CUresult result = driver_table.cuDeviceGetDefaultMemPool(&its_default, ordinal);
    if (result == CUDA_SUCCESS && its_default == handle) (void)device_get(ordinal);
    if (result != CUDA_SUCCESS || its_default == handle) is_elsewhere = false;
  }
  if (is_elsewhere) mempool_add(NULL, handle, false); /* which spares the next call this search */
  return mempool_find(handle);
}

void mempool_add(struct device *device, CUmemoryPool handle, bool plain) {
  cuuint64_t threshold = 0;
  int may_wait = 0;
  bool known =
      driver_table.cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold) ==
          CUDA_SUCCESS &&
      driver_table.cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                                         &may_wait) == CUDA_SUCCESS;
  pthread_mutex_lock(&mempools_lock);
  struct mempool *mempool = vacant_record(device);
  if (mempool && device) {
    mempool->served = known && plain && device->has_arena;
    account_set_threshold(mempool->account, mempool->served ? threshold : 0);
    account_allow_waits(mempool->account, may_wait);
  }
  if (mempool && (device || known)) {
    mempool->handle = handle;
    mempool->exists = true;
  }
  pthread_mutex_unlock(&mempools_lock);
}

CUresult mempool_destroy(CUmemoryPool handle) {
  pthread_mutex_lock(&mempools_lock);
  struct mempool *mempool = record_of(handle);
  CUresult result = driver_table.cuMemPoolDestroy(handle);
  if (mempool && result == CUDA_SUCCESS) {
    mempool->exists = false;
    if (mempool->device) account_set_threshold(mempool->account, 0);
    if (mempool->device) mempools_refresh(mempool->device);
  }
  pthread_mutex_unlock(&mempools_lock);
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

void mempools_adopt_default(struct device *device) {
  CUmemoryPool handle = NULL;
  if (driver_table.cuDeviceGetDefaultMemPool(&handle, device->card.ordinal) == CUDA_SUCCESS)
    mempool_add(device, handle, adopt_peers(device, handle));
  mempools_refresh(device);
}

void mempools_refresh(struct device *device) {
  CUmemoryPool handle = NULL;
  bool known = driver_table.cuDeviceGetMemPool(&handle, device->card.ordinal) == CUDA_SUCCESS;
  device->current_mempool = known ? mempool_find(handle) : NULL;
}

void mempools_trim(struct device *device) {
  pthread_mutex_lock(&mempools_lock);
  for (struct mempool *mempool = mempools; mempool; mempool = mempool->next)
    if (mempool->exists && mempool->device == device)
      (void)driver_table.cuMemPoolTrimTo(mempool->handle, 0);
  pthread_mutex_unlock(&mempools_lock);
}
