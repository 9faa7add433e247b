/* The program's CUmemoryPools. The driver keeps each one; the arena serves the plain ones on a
 * device, and has an account for each. Records are reused and never freed. */
#pragma once

#include "shim/cuda/device.h"

struct mempool {
  struct device *device; /* null, as is the account, if it is not on a device */
  struct account *account;
  _Atomic CUmemoryPool handle; /* stays after it is destroyed, for its blocks' queries */
  _Atomic bool exists;
  _Atomic bool served;
  struct mempool *next;
};

/* Null for one that is not on a device that the process has used. */
struct mempool *mempool_find(CUmemoryPool handle);

/* The same, but the default one of any device is found, which starts that device's record. */
struct mempool *mempool_get(CUmemoryPool handle);

/* One that cannot be recorded stays the driver's. */
void mempool_add(struct device *device, CUmemoryPool handle, bool plain);
CUresult mempool_destroy(CUmemoryPool handle);

/* Records the device's default one, with what the program has already set on it. */
void mempools_adopt_default(struct device *device);
/* Asks the driver which one is current. */
void mempools_refresh(struct device *device);
/* Trims the driver's part of each. */
void mempools_trim(struct device *device);
