/* The driver's stream-ordered pools. Blocks are cut from 32 MiB chunks, and any block, live or
 * pending, pins the chunks it touches. A pending block is reused whole; neighbours do not merge
 * until their frees retire. One flaw of driver 580 is left out: it goes on counting a block as used
 * after cuMemFree. */
#include "tests/support/sim/driver.h"

/* How far back a request that could get new memory looks for a pending block. */
enum { RECENT_FREES = 64 };

struct CUmemPoolHandle_st {
  Node handle;
  LIST_ENTRY(CUmemPoolHandle_st) link;
  Heap heap;
  bool destroyed;
  size_t blocks; /* live and pending */
  uint64_t threshold, used, used_high, reserved_high;
  int reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]; /* the three policies, by attribute */
  uint32_t readers, writers;
  CUmemAllocationHandleType handle_types;
  LIST_HEAD(, Owned) pending; /* newest first */
};

static Node *handles;
static LIST_HEAD(, CUmemPoolHandle_st) pools; /* those that may hold memory */

static Pool *pool_new(int device) {
  Pool *pool = NEW(Pool);
  uint32_t own = device == HOST ? 0 : device_bit(device);
  *pool = (Pool){.heap = {.device = device, .chunk = POOL_CHUNK},
                 .reuse = {0, 1, 1, 1},
                 .readers = own,
                 .writers = own};
  register_handle(&handles, &pool->handle);
  LIST_INSERT_HEAD(&pools, pool, link);
  return pool;
}

static bool exists(const Pool *pool) {
  return tree_at(handles, (uintptr_t)pool) && !pool->destroyed;
}

static void close_if_done(Pool *pool) {
  if (!pool->destroyed || pool->blocks) return;
  heap_close(&pool->heap);
  LIST_REMOVE(pool, link);
}

void pool_note_free(Region *region, const Operation *operation) {
  region->pool->used -= region->range.size;
  if (operation) region->freed_at = operation->mark;
  region->owned.object = region;
  LIST_INSERT_HEAD(&region->pool->pending, &region->owned, link);
}

void pool_give(Region *region) {
  Pool *pool = region->pool;
  if (!region->taken) return; /* its bytes went to another block */
  LIST_REMOVE(&region->owned, link);
  heap_give(&pool->heap, region->range.start, region->taken, region->freed_at.queue != NULL);
  pool->blocks--;
  close_if_done(pool);
}

void pools_trim(int device) {
  Pool *pool = NULL;
  LIST_FOREACH(pool, &pools, link) {
    if (pool->heap.device == device) heap_trim(&pool->heap, 0);
  }
}

void pool_trim_to_threshold(Pool *pool) { heap_trim(&pool->heap, pool->threshold); }

void pools_trim_to_thresholds(void) {
  Pool *pool = NULL;
  LIST_FOREACH(pool, &pools, link) { pool_trim_to_threshold(pool); }
}

CUmemAccess_flags pool_access(const Pool *pool, int device) {
  if (pool->writers & device_bit(device)) return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return pool->readers & device_bit(device) ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                            : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

CUmemAllocationHandleType pool_handle_types(const Pool *pool) { return pool->handle_types; }

/* Whether the stream is behind the free already: it is its own, or it has waited for an event. */
static bool is_behind(const Pool *pool, const Stream *stream, const Region *region) {
  return region->freed_at.queue == stream->queue ||
         (pool->reuse[CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES] &&
          queue_follows(stream->queue, region->freed_at));
}

static Region *recent_ordered_free(const Pool *pool, const Stream *stream, uint64_t size) {
  const Owned *entry = LIST_FIRST(&pool->pending);
  for (int i = 0; entry && i < RECENT_FREES; i++, entry = LIST_NEXT(entry, link)) {
    Region *region = entry->object;
    if (region->taken == size && is_behind(pool, stream, region)) return region;
  }
  return NULL;
}

static Region *tightest_free(const Pool *pool, const Stream *stream, uint64_t size) {
  Region *best = NULL;
  const Owned *entry = NULL;
  LIST_FOREACH(entry, &pool->pending, link) {
    Region *region = entry->object;
    if (region->taken < size || (best && region->taken > best->taken)) continue;
    if (pool->reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES] ||
        is_behind(pool, stream, region))
      best = region;
  }
  return best;
}

static CUresult allocate_from(Pool *pool, Stream *stream, CUdeviceptr *address, uint64_t size) {
  REQUIRE(address);
  if (!size) return CUDA_SUCCESS;
  if (stream->capture && pool_handle_types(pool)) return CUDA_ERROR_NOT_SUPPORTED;
  if (stream->capture) return graph_capture_allocation(stream, size, address);
  TRY(capture_check_unsafe());
  uint64_t taken = round_up(size, BLOCK_ALIGNMENT);
  uint64_t start = 0;
  Region *pending = recent_ordered_free(pool, stream, taken);
  if (!pending && heap_take(&pool->heap, taken, &start) != CUDA_SUCCESS) {
    pending = tightest_free(pool, stream, taken);
    if (!pending) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  pool->used += size;
  if (pending) {
    start = pending->range.start;
    taken = pending->taken;
    pending->taken = 0;
    LIST_REMOVE(&pending->owned, link);
    Mark fence = pending->freed_at;
    if (fence.queue != stream->queue) stream_wait(stream, &(Marks){&fence, 1, 1});
  } else {
    pool->blocks++;
  }
  bool on_host = pool->heap.device == HOST;
  Region *region = region_new(POOLED, start, size,
                              on_host ? stream->context->device : pool->heap.device, memory_new());
  region->on_host = on_host;
  region->pool = pool;
  region->taken = taken;
  pool->used_high = larger(pool->used_high, pool->used);
  pool->reserved_high = larger(pool->reserved_high, pool->heap.reserved);
  objects.pool_blocks++;
  *address = start;
  return CUDA_SUCCESS;
}

static CUresult open_default_pool(CUdevice ordinal) {
  TRY(check_device(ordinal));
  Device *device = &devices[ordinal];
  if (!device->has_pools) return CUDA_ERROR_NOT_SUPPORTED;
  if (!device->default_pool) device->default_pool = device->current_pool = pool_new(ordinal);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
  ENTER(cuMemAllocAsync);
  if (address) *address = 0;
  TRY(stream_usable(stream, &stream));
  TRY(open_default_pool(stream->context->device));
  return allocate_from(devices[stream->context->device].current_pool, stream, address, size);
}

SIM_API CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                         CUstream stream) {
  ENTER(cuMemAllocFromPoolAsync);
  if (address) *address = 0;
  TRY(stream_usable(stream, &stream));
  REQUIRE(exists(pool));
  return allocate_from(pool, stream, address, size);
}

SIM_API CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
  ENTER(cuDeviceGetDefaultMemPool);
  REQUIRE(pool);
  TRY(open_default_pool(device));
  *pool = devices[device].default_pool;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
  ENTER(cuDeviceGetMemPool);
  REQUIRE(pool);
  TRY(open_default_pool(device));
  *pool = devices[device].current_pool;
  return CUDA_SUCCESS;
}

static CUresult pool_at(CUmemoryPool *pool, const CUmemLocation *location, CUmemAllocationType type,
                        bool current) {
  int ordinal = HOST;
  REQUIRE(pool && location && type == CU_MEM_ALLOCATION_TYPE_PINNED);
  TRY(locate(location, &ordinal));
  if (ordinal == HOST) die("the host's default pools are not simulated");
  TRY(open_default_pool(ordinal));
  Device *device = &devices[ordinal];
  Pool **found = current ? &device->current_pool : &device->default_pool;
  if ((int)location->type == LOCATION_LOCALITY_DOMAIN)
    found = &device->domain_pools[location->id >> 8];
  if (!*found) *found = pool_new(ordinal);
  *pool = *found;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                        CUmemAllocationType type) {
  ENTER(cuMemGetDefaultMemPool);
  return pool_at(pool, location, type, false);
}

SIM_API CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                 CUmemAllocationType type) {
  ENTER(cuMemGetMemPool);
  return pool_at(pool, location, type, true);
}

SIM_API CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  ENTER(cuDeviceSetMemPool);
  TRY(open_default_pool(device));
  REQUIRE(exists(pool) && pool->heap.device == device);
  devices[device].current_pool = pool;
  return CUDA_SUCCESS;
}

/* The field maxSize, where the CUDA 12.0 headers have reserved bytes. */
static uint64_t cap_of(const CUmemPoolProps *properties) {
  size_t cap = 0;
  memcpy(&cap,
         (const char *)properties + offsetof(CUmemPoolProps, win32SecurityAttributes) +
             sizeof(void *),
         sizeof cap);
  return round_up(cap, POOL_CHUNK);
}

SIM_API CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
  ENTER(cuMemPoolCreate);
  REQUIRE(pool && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
  int device = HOST;
  TRY(locate(&properties->location, &device));
  if (device != HOST) TRY(open_default_pool(device));
  *pool = pool_new(device);
  (*pool)->heap.cap = cap_of(properties);
  (*pool)->handle_types = properties->handleTypes;
  objects.pools++;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  ENTER(cuMemPoolDestroy);
  REQUIRE(exists(pool));
  if (pool->heap.device != HOST) {
    Device *device = &devices[pool->heap.device];
    REQUIRE(pool != device->default_pool);
    if (device->current_pool == pool) device->current_pool = device->default_pool;
  }
  pool->destroyed = true;
  pool->threshold = 0;
  objects.pools--;
  close_if_done(pool);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
  ENTER(cuMemPoolTrimTo);
  REQUIRE(exists(pool));
  TRY(capture_check_unsafe());
  heap_trim(&pool->heap, keep);
  return CUDA_SUCCESS;
}

static bool is_policy(CUmemPool_attribute attribute) {
  return attribute > 0 && attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

SIM_API CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                                       void *value) {
  ENTER(cuMemPoolGetAttribute);
  REQUIRE(exists(pool) && value);
  cuuint64_t *bytes = value;
  if (is_policy(attribute))
    *(int *)value = pool->reuse[attribute];
  else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
    *bytes = pool->threshold;
  else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
    *bytes = pool->heap.reserved;
  else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    *bytes = pool->reserved_high;
  else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    *bytes = pool->used;
  else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
    *bytes = pool->used_high;
  else
    return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                                       void *value) {
  ENTER(cuMemPoolSetAttribute);
  REQUIRE(exists(pool) && value);
  const cuuint64_t *bytes = value;
  if (is_policy(attribute))
    pool->reuse[attribute] = *(const int *)value != 0;
  else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
    pool->threshold = *bytes;
  else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && *bytes == 0)
    pool->reserved_high = pool->heap.reserved;
  else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && *bytes == 0)
    pool->used_high = pool->used;
  else
    return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants,
                                    size_t count) {
  ENTER(cuMemPoolSetAccess);
  REQUIRE(exists(pool));
  uint32_t readers = pool->readers;
  uint32_t writers = pool->writers;
  TRY(apply_grants(grants, count, &readers, &writers));
  if (pool->heap.device != HOST && !(writers & device_bit(pool->heap.device)))
    return CUDA_ERROR_INVALID_DEVICE;
  pool->readers = readers;
  pool->writers = writers;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool,
                                    CUmemLocation *location) {
  ENTER(cuMemPoolGetAccess);
  int device = HOST;
  REQUIRE(flags && exists(pool) && location);
  TRY(locate(location, &device));
  REQUIRE(device != HOST);
  *flags = pool_access(pool, device);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data, CUdeviceptr address) {
  ENTER(cuMemPoolExportPointer);
  const Region *region = tree_containing(regions, address);
  REQUIRE(data && region && region->pool && region->pool->handle_types);
  *data = (CUmemPoolPtrExportData){{0}};
  memcpy(data->reserved, &region->buffer_id, sizeof region->buffer_id);
  return CUDA_SUCCESS;
}
