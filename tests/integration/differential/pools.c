/* Stream-ordered pools: their life, attributes and trims. */
#include "tests/integration/differential/world.h"
#include <inttypes.h>
#include <string.h>

const char *const pool_names[POOLS] = {"default_pool", "plain_pool", "capped_pool",
                                       "shareable_pool"};

/* By attribute number. */
static const char *const attribute_names[] = {
    "unknown",   "follow_events", "opportunistic", "internal_dependencies",
    "threshold", "reserved",      "reserved_high", "used",
    "used_high"};

size_t pick_pool(void) {
  size_t pool = below(POOLS);
  return world.pools[pool] ? pool : DEFAULT_POOL;
}

static void note_current_pool(void) {
  CUmemoryPool current = NULL;
  EXPECT(cuDeviceGetMemPool(&current, 0));
  note("current", current == world.pools[world.current_pool] ? "expected" : "other");
}

static CUresult create(size_t pool) {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  if (pool == SHAREABLE_POOL) properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  /* The field maxSize, where the CUDA 12.0 headers have reserved bytes. */
  size_t cap = pool == CAPPED_POOL ? 256 * MIB : 0;
  memcpy((char *)&properties + offsetof(CUmemPoolProps, win32SecurityAttributes) + sizeof(void *),
         &cap, sizeof cap);
  CUresult code = cuMemPoolCreate(&world.pools[pool], &properties);
  if (code != CUDA_SUCCESS) world.pools[pool] = NULL;
  return code;
}

/* Where pools are never destroyed, they are all there from the start. */
void start_pools(void) {
  for (size_t pool = PLAIN_POOL; pool < POOLS && !world.risky; pool++) (void)create(pool);
}

/* Its blocks live on. */
static CUresult destroy(size_t pool) {
  CUresult code = cuMemPoolDestroy(world.pools[pool]);
  if (pool == DEFAULT_POOL) return code;
  world.pools[pool] = NULL;
  if (world.current_pool == pool) world.current_pool = DEFAULT_POOL;
  return code;
}

void toggle_pool(void) {
  size_t pool = one_in(10) || !world.risky ? DEFAULT_POOL : PLAIN_POOL + below(POOLS - PLAIN_POOL);
  announce("%s:%s", world.pools[pool] ? "destroy" : "create", pool_names[pool]);
  if (world.pools[pool])
    note_code("code", destroy(pool));
  else
    note_code("code", create(pool));
  note_current_pool();
}

void choose_pool(void) {
  size_t pool = pick_pool();
  announce("make_current:%s", pool_names[pool]);
  if (note_code("code", cuDeviceSetMemPool(0, world.pools[pool]))) world.current_pool = pool;
  note_current_pool();
}

static uint64_t get(size_t pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  EXPECT(cuMemPoolGetAttribute(world.pools[pool], attribute, &value));
  return value;
}

/* How much is reserved depends on timing, so only its relation to what is used is printed. */
static void note_attribute(size_t pool, size_t attribute) {
  const char *name = attribute_names[attribute];
  cuuint64_t value = UNTOUCHED;
  CUresult code = cuMemPoolGetAttribute(world.pools[pool], (CUmemPool_attribute)attribute, &value);
  if (code != CUDA_SUCCESS)
    note_code(name, code);
  else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
           attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    note(name, value >= get(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) ? "covers_used" : "below_used");
  else
    note(name, "0x%" PRIx64, (uint64_t)value);
}

void query_pool(void) {
  size_t pool = pick_pool();
  announce("pool_attributes:%s", pool_names[pool]);
  for (size_t attribute = 0; attribute < COUNT(attribute_names); attribute++)
    if (one_in(2)) note_attribute(pool, attribute);
  if (one_in(10))
    note_code("null_out",
              cuMemPoolGetAttribute(world.pools[pool], CU_MEMPOOL_ATTR_USED_MEM_CURRENT, NULL));
}

void set_pool_attribute(void) {
  static const cuuint64_t amounts[] = {0, 0, 64 * MIB, UINT64_MAX};
  size_t pool = pick_pool();
  size_t attribute = below(COUNT(attribute_names));
  cuuint64_t value = attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? below(2) : PICK(amounts);
  announce("set_pool_attribute:%s attribute=%s value=%" PRIu64, pool_names[pool],
           attribute_names[attribute], (uint64_t)value);
  note_code("code",
            cuMemPoolSetAttribute(world.pools[pool], (CUmemPool_attribute)attribute, &value));
  note_attribute(pool, attribute);
}

void trim_pool(void) {
  static const size_t amounts[] = {0, 0, 1, 32 * MIB, SIZE_MAX};
  size_t pool = pick_pool();
  size_t keep = PICK(amounts);
  announce("trim:%s keep=%zu", pool_names[pool], keep);
  note_code("code", cuMemPoolTrimTo(world.pools[pool], keep));
  note_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  note_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

static void reset_attributes(CUmemoryPool pool) {
  cuuint64_t zero = 0;
  int allowed = 1;
  for (int policy = 1; policy < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; policy++)
    EXPECT(cuMemPoolSetAttribute(pool, (CUmemPool_attribute)policy, &allowed));
  EXPECT(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &zero));
  EXPECT(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &zero));
}

void reset_pools(void) {
  for (size_t pool = PLAIN_POOL; pool < POOLS && world.risky; pool++)
    if (world.pools[pool]) EXPECT(destroy(pool));
  note_current_pool();
  EXPECT(cuDeviceSetMemPool(0, world.pools[DEFAULT_POOL]));
  world.current_pool = DEFAULT_POOL;
  note_attribute(DEFAULT_POOL, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
  for (size_t pool = 0; pool < POOLS; pool++)
    if (world.pools[pool]) reset_attributes(world.pools[pool]);
}
