/* The program's memory pools on devices. The driver keeps each one; the arena serves the plain ones
 * and has each as a tenant. Records are reused and never freed. */
#pragma once

#include "shim/cuda/device.h"

struct context;

struct memory_pool {
  struct tenant tenant;
  struct device *device;
  struct context *context;     /* only in the stand-in that counts a context's spilled blocks */
  _Atomic CUmemoryPool handle; /* stays after the pool is destroyed, for its blocks' queries */
  _Atomic bool exists;
  _Atomic bool served;
  struct memory_pool *next;
};

static inline struct memory_pool *memory_pool_of(struct tenant *tenant) {
  return OWNER(tenant, struct memory_pool, tenant);
}

/* Null for a pool that is not on a device, or not one of a device that the process has used. */
struct memory_pool *memory_pool_find(CUmemoryPool handle);

/* The same, but the default pool of any device is found, which starts that device's record. */
struct memory_pool *memory_pool_get(CUmemoryPool handle);

/* A pool that cannot be recorded stays the driver's. */
void memory_pool_add(struct device *device, CUmemoryPool handle, bool plain);
CUresult memory_pool_destroy(CUmemoryPool handle);

/* Records the default pool, with what the program has already set on it. */
void memory_pools_adopt_default(struct device *device);
/* Asks the driver which pool is current. */
void memory_pools_refresh(struct device *device);
/* Trims the driver's part of each. */
void memory_pools_trim(struct device *device);
