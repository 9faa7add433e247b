/* A record for each of the program's CUmemoryPools. The driver still owns every mempool, but the
 * arena serves the allocations from plain ones: those on a device, with no special properties.
 * Records are reused and never freed. */
#pragma once

#include "shim/cuda/device.h"

struct mempool {
  struct device *device; /* null, as is `account`, if the mempool is not on a device */
  struct account *account;
  _Atomic CUmemoryPool handle; /* outlasts the mempool, for queries about its blocks */
  _Atomic bool exists;
  /* The arena serves this mempool's allocations, and counts them in `account`. */
  _Atomic bool served;
  struct mempool *next;
};

/* Null if the mempool has no record, or is not on a device. */
struct mempool *mempool_find(CUmemoryPool handle);

/* As mempool_find, but also finds the default mempool of a device that the process has not used
 * yet, by making that device's record. */
struct mempool *mempool_get(CUmemoryPool handle);

/* Records a mempool. The arena serves it only if it is `plain`. If the host has no memory for the
 * record, the mempool is left to the driver. */
void mempool_add(struct device *device, CUmemoryPool handle, bool plain);
CUresult mempool_destroy(CUmemoryPool handle);

/* Records the device's default mempool, with the attributes and access that it already has. */
void mempools_adopt_default(struct device *device);
/* Updates `device->current_mempool` from the driver. */
void mempools_refresh(struct device *device);
/* Has the driver release the unused memory of each mempool on the device, but not the arena's. */
void mempools_trim(struct device *device);
