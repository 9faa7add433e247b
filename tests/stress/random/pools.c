#include "tests/stress/random/world.h"

struct pool *pick_pool(struct device *device) {
  struct pool *pool = &PICK(device->pools);
  return pool->handle ? pool : &device->pools[DEFAULT_POOL];
}

static void toggle(struct device *device, size_t kind) {
  struct pool *pool = &device->pools[kind];
  if (!pool->handle) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal}};
    if (kind == SHAREABLE_POOL) properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    OK(cuMemPoolCreate(&pool->handle, &properties));
    return;
  }
  OK(cuMemPoolDestroy(pool->handle));
  *pool = (struct pool){0};
  if (device->current_pool == pool) device->current_pool = &device->pools[DEFAULT_POOL];
  for (struct block *block = world.blocks; block < world.blocks + BLOCKS; block++)
    if (block->pool == pool) block->pool = NULL;
}

void change_pool(void) {
  struct device *device = pick_device();
  struct pool *pool = pick_pool(device);
  const uint64_t amounts[] = {0, 0, world.card / 8, UINT64_MAX};
  int allowed = one_in(2);
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, pick_device()->ordinal},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  switch (below(6)) {
  case 0:
    toggle(device, one_in(3) ? SHAREABLE_POOL : PLAIN_POOL);
    break;
  case 1:
    OK(cuDeviceSetMemPool(device->ordinal, pool->handle));
    device->current_pool = pool;
    break;
  case 2:
    pool->threshold = PICK(amounts);
    set_pool_attribute(pool->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, pool->threshold);
    break;
  case 3:
    OK(cuMemPoolSetAttribute(pool->handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                             &allowed));
    break;
  case 4:
    OK(cuMemPoolSetAccess(pool->handle, &access, 1));
    break;
  default:
    OK(cuMemPoolTrimTo(pool->handle, PICK(amounts)));
  }
}
