/* What only some cards and drivers have: host pages, locality domains and multicast. */
#include "tests/support/harness/program.h"

#define NEW_DRIVER "SIM_DRIVER_VERSION=13050"
#define EACH_BIND .each = {"BIND=multicast", "BIND=multicast_v2", "BIND=endpoint"}
#define PAGE (2 * MIB)
#define BOUND (96 * MIB)

enum { OBJECT = 7, LOCALITY_DOMAIN = 6 };

CUresult multicast_bind(CUmemGenericAllocationHandle, size_t, CUdeviceptr, size_t,
                        unsigned long long) __asm__("cuMulticastBindAddr");
CUresult multicast_bind_v2(CUmemGenericAllocationHandle, CUdevice, size_t, CUdeviceptr, size_t,
                           unsigned long long) __asm__("cuMulticastBindAddr_v2");
CUresult multicast_unbind(CUmemGenericAllocationHandle, CUdevice, size_t,
                          size_t) __asm__("cuMulticastUnbind");
CUresult endpoint_bind(cuuint32_t, CUdevice, cuuint64_t, void *, cuuint64_t,
                       unsigned long long) __asm__("cuLogicalEndpointBindAddr");
CUresult endpoint_unbind(cuuint32_t, CUdevice, cuuint64_t,
                         cuuint64_t) __asm__("cuLogicalEndpointUnbind");
CUresult default_pool_at(CUmemoryPool *, CUmemLocation *,
                         CUmemAllocationType) __asm__("cuMemGetDefaultMemPool");
CUresult current_pool_at(CUmemoryPool *, CUmemLocation *,
                         CUmemAllocationType) __asm__("cuMemGetMemPool");

CASE(host_pages_are_used_with_or_without_their_attribute, POOL, .env = {"GPUSHIM_SPILL=4G"},
     .each = {"SIM_DRIVER_VERSION=12020", "SIM_DRIVER_VERSION=13000"}, .talks = true) {
  start();
  use(allocate(CARD + GIB), CARD + GIB, NULL);
  AT_LEAST(sim_host_bytes(), GIB);
}

CASE(some_cards_cannot_spill, POOL, .env = {"GPUSHIM_SPILL=4G"},
     .each = {"SIM_NO_HOST_PAGES=0", "SIM_INTEGRATED=0"}, .says = "GPUSHIM_SPILL is ignored") {
  CUdeviceptr block = 0;
  start();
  REFUSED(cuMemAlloc(&block, CARD + GIB), OUT_OF_MEMORY);
  EQUAL(sim_host_bytes(), 0);
}

static size_t room_left(void) {
  size_t available = 0;
  OK(cuMemGetInfo(&available, &(size_t){0}));
  return available;
}

static CUresult take_from_domain(CUmemLocation domain, size_t bytes) {
  CUmemAllocationType pinned = CU_MEM_ALLOCATION_TYPE_PINNED;
  if (setting_is("FROM", "pages"))
    return cuMemCreate(&(CUmemGenericAllocationHandle){0}, bytes,
                       &(CUmemAllocationProp){.type = pinned, .location = domain}, 0);
  CUmemoryPool pool = NULL;
  if (setting_is("FROM", "new_pool"))
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = pinned, .location = domain}));
  if (setting_is("FROM", "default_pool")) OK(default_pool_at(&pool, &domain, pinned));
  if (setting_is("FROM", "current_pool")) OK(current_pool_at(&pool, &domain, pinned));
  return cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, bytes, pool, NULL);
}

CASE(a_locality_domain_counts_against_its_card, POOL | RESCUE, .talks = true,
     .env = {NEW_DRIVER, "SIM_DEVICES=2", "GPUSHIM_LIMIT=8G"},
     .each = {"FROM=pages", "FROM=new_pool", "FROM=default_pool", "FROM=current_pool"}) {
  /* The low byte of the id is the device, and the next is the domain. */
  CUmemLocation domain = {.type = (CUmemLocationType)LOCALITY_DOMAIN, .id = 0x0101};
  use_device(1);
  OK(take_from_domain(domain, 5 * GIB));
  EQUAL(room_left(), 3 * GIB);
  REFUSED(take_from_domain(domain, 5 * GIB), OUT_OF_MEMORY);
  /* The arena's pages are in no domain, so the driver must serve it. */
  EQUAL(sim_count_objects().mappings, 0);
  use_device(0);
  EQUAL(room_left(), 8 * GIB);
}

static CUresult bind_at(CUdeviceptr address, size_t bytes) {
  if (setting_is("BIND", "multicast")) return multicast_bind(OBJECT, PAGE, address, bytes, 0);
  if (setting_is("BIND", "endpoint"))
    return endpoint_bind(OBJECT, 0, PAGE, (void *)(uintptr_t)address, bytes, 0);
  return multicast_bind_v2(OBJECT, 0, PAGE, address, bytes, 0);
}

static CUresult unbind(size_t bytes) {
  return setting_is("BIND", "endpoint") ? endpoint_unbind(OBJECT, 0, PAGE, bytes)
                                        : multicast_unbind(OBJECT, 0, PAGE, bytes);
}

static CUdeviceptr aligned(CUdeviceptr block) { return (block + PAGE - 1) / PAGE * PAGE; }

CASE(a_stream_ordered_block_is_bound_and_unbound_whole, ALWAYS, .env = {NEW_DRIVER}, EACH_BIND) {
  start();
  CUdeviceptr block = allocate_on(BOUND + PAGE, NULL);
  for (int round = 0; round < 2; round++) {
    OK(bind_at(aligned(block), BOUND));
    EQUAL(sim_count_objects().bound_bytes, BOUND);
    REFUSED(bind_at(aligned(block), BOUND), INVALID_VALUE);
    OK(unbind(BOUND));
    EQUAL(sim_count_objects().bound_bytes, 0);
    REFUSED(unbind(BOUND), INVALID_VALUE);
  }
}

CASE(a_bind_stays_within_a_live_block, ALWAYS, .env = {NEW_DRIVER}, EACH_BIND) {
  start();
  CUdeviceptr block = allocate_on(BOUND, NULL);
  allocate_on(BOUND, NULL);
  REFUSED(bind_at(aligned(block), BOUND + PAGE), INVALID_VALUE);
  OK(cuMemFreeAsync(block, NULL));
  REFUSED(bind_at(aligned(block), PAGE), INVALID_VALUE);
  EQUAL(sim_count_objects().bound_bytes, 0);
}

CASE(a_bind_that_fails_part_way_binds_nothing, ALWAYS, .env = {NEW_DRIVER}, EACH_BIND) {
  start();
  CUdeviceptr block = aligned(allocate_on(4 * GIB, NULL));
  bool to_endpoint = setting_is("BIND", "endpoint");
  OK(to_endpoint ? endpoint_bind(OBJECT, 0, 3 * GIB, (void *)(uintptr_t)block, PAGE, 0)
                 : multicast_bind(OBJECT, 3 * GIB, block, PAGE, 0));
  REFUSED(bind_at(block, 3 * GIB), INVALID_VALUE);
  EQUAL(sim_count_objects().bound_bytes, PAGE);
}

CASE(a_bind_gets_the_memory_of_queued_frees, POOL | RESCUE, .env = {NEW_DRIVER}, EACH_BIND,
     .says = "rescued") {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(BOUND + PAGE, stream);
  CUdeviceptr temporary = allocate_on(GIB, stream);
  allocate(sim_free_bytes(0));
  OK(sim_parked(stream, temporary, GIB, GATE));
  OK(cuMemFreeAsync(temporary, stream));
  open_when_awaited(GATE);
  OK(bind_at(aligned(block), BOUND));
  EQUAL(sim_count_objects().bound_bytes, BOUND);
}

CASE(a_plain_block_is_really_freed_after_a_bind, ALWAYS, .env = {NEW_DRIVER}, EACH_BIND) {
  start();
  CUdeviceptr block = allocate(BOUND);
  REFUSED(bind_at(block, BOUND), INVALID_VALUE);
  OK(cuMemFree(block));
  EQUAL(sim_count_objects().blocks, 0);
}
