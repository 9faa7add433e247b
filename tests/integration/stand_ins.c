/* Memory that the program creates and maps itself can spill, and still looks like the card's. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/movable.h"
#include "tests/support/harness/program.h"

#define SMALL_CARD .env = {"GPUSHIM_LIMIT=256M", "GPUSHIM_SPILL=1G"}
#define WARNS .says = "the job needed"

static CUdeviceptr map_new(size_t bytes, CUmemGenericAllocationHandle *handle) {
  CUmemAllocationProp properties = device_pages();
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUdeviceptr address = 0;
  OK(cuMemCreate(handle, bytes, &properties, 0));
  OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  OK(cuMemMap(address, bytes, 0, *handle, 0));
  OK(cuMemSetAccess(address, bytes,
                    &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                    1));
  return address;
}

CASE(only_the_excess_of_a_long_allocation_goes_to_the_host, POOLING, SMALL_CARD, WARNS) {
  const size_t bytes = 384 * MIB;
  CUmemGenericAllocationHandle handle = 0;
  start();
  CUdeviceptr address = map_new(bytes, &handle);
  EQUAL(sim_host_bytes(), 128 * MIB + 256 * MIB / 8); /* with the limit's headroom */
  OK(sim_paint(NULL, address, bytes, 7, 1));
  expect_bytes(address, bytes, 7, NULL);
  OK(cuMemRelease(handle));
  EQUAL(counters().live, bytes);
  OK(cuMemUnmap(address, bytes));
  EQUAL(counters().live + counters().spilled + counters().held, 0);
  EQUAL(sim_count_objects().handles, 0);
}

CASE(a_page_on_the_host_answers_as_device_memory, POOLING, SMALL_CARD, WARNS) {
  CUmemGenericAllocationHandle handle = 0;
  CUmemGenericAllocationHandle retained = 0;
  CUmemAllocationProp properties;
  CUdeviceptr base = 0;
  size_t bytes = 0;
  start();
  CUdeviceptr address = map_new(384 * MIB, &handle);
  CUdeviceptr last = address + 384 * MIB - 1;
  EQUAL(pointer_attribute(last, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
  OK(cuMemGetAddressRange(&base, &bytes, last));
  EXPECT(base == address && bytes == 384 * MIB);
  OK(cuMemRetainAllocationHandle(&retained, (void *)(uintptr_t)last));
  EQUAL(retained, handle);
  OK(cuMemRelease(handle));
  OK(cuMemGetAllocationPropertiesFromHandle(&properties, retained));
  EQUAL(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EQUAL(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

CASE(exporting_a_page_on_the_host_fails_with_the_reason, POOLING, SMALL_CARD,
     .says = "cannot be shared, because it must be on the card") {
  CUmemGenericAllocationHandle handle = 0;
  int descriptor = -1;
  start();
  (void)allocate(256 * MIB);
  (void)map_new(20 * MIB, &handle);
  REFUSED(cuMemExportToShareableHandle(&descriptor, handle,
                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
          NOT_SUPPORTED);
}

CASE(past_the_ceiling_nothing_is_left_behind, POOLING, SMALL_CARD, .says = "out of memory") {
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties = device_pages();
  start();
  (void)map_new(GIB, &handle);
  size_t handles = sim_count_objects().handles;
  REFUSED(cuMemCreate(&handle, 512 * MIB, &properties, 0), OUT_OF_MEMORY);
  EQUAL(sim_count_objects().handles, handles);
}

CASE(by_default_the_handle_is_the_drivers_own, POOLING) {
  CUmemGenericAllocationHandle handle = 0;
  CUmemAllocationProp properties;
  start();
  (void)map_new(20 * MIB, &handle);
  OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
  EQUAL(sim_calls("cuMemGetAllocationPropertiesFromHandle"), 1);
}

typedef CUmemGenericAllocationHandle Handle;
CUresult multicast_bind_memory_v2(Handle, CUdevice, size_t, Handle, size_t, size_t,
                                  unsigned long long) __asm__("cuMulticastBindMem_v2");
CUresult endpoint_bind_memory(cuuint32_t, CUdevice, cuuint64_t, Handle, cuuint64_t, cuuint64_t,
                              unsigned long long) __asm__("cuLogicalEndpointBindMem");

static CUresult share(Handle handle) {
  int descriptor = -1;
  if (setting_is("BY", "multicast")) return multicast_bind_memory(1, 0, handle, 0, 2 * MIB, 0);
  if (setting_is("BY", "v2")) return multicast_bind_memory_v2(1, 0, 0, handle, 0, 2 * MIB, 0);
  if (setting_is("BY", "endpoint")) return endpoint_bind_memory(1, 0, 0, handle, 0, 2 * MIB, 0);
  return cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      0);
}

#define SHARING                                                                                    \
  .env = {FITTING, "GPUSHIM_LIMIT=256M", "SIM_DRIVER_VERSION=13050"},                              \
  .each = {"BY=export", "BY=multicast", "BY=v2", "BY=endpoint"}

CASE(a_shared_page_stays_on_the_card, POOL, SHARING, WARNS) {
  Handle handle = 0;
  start();
  CUdeviceptr shared = map_new(20 * MIB, &handle);
  OK(share(handle));
  CUdeviceptr block = allocate(512 * MIB);
  for (int pass = 0; pass < 8; pass++) OK(sim_kernel(NULL, block, 512 * MIB));
  EXPECT(!sim_is_on_host(shared));
}

CASE(memory_that_was_cut_into_pages_is_shared, POOL, SHARING, .talks = true) {
  Handle handle = 0;
  start();
  (void)map_new(192 * MIB, &handle);
  OK(share(handle));
}

CASE(more_than_the_card_is_not_shared, POOL, SHARING, .says = "the card has no room for that") {
  Handle handle = 0;
  start();
  (void)map_new(384 * MIB, &handle);
  REFUSED(share(handle), NOT_SUPPORTED);
}

CASE(a_fabric_handle_is_refused_as_the_driver_would, BARE | POOL, SMALL_CARD) {
  enum { HANDLE_TYPE_FABRIC = 8 };
  Handle handle = 0;
  CUmemAllocationProp properties = device_pages();
  properties.requestedHandleTypes = (CUmemAllocationHandleType)HANDLE_TYPE_FABRIC;
  start();
  REFUSED(cuMemCreate(&handle, 20 * MIB, &properties, 0), NOT_PERMITTED);
  EQUAL(sim_count_objects().handles, 0);
}

CASE(a_mapping_that_fails_halfway_is_undone, POOL, .env = {FITTING}) {
  const size_t bytes = 192 * MIB;
  Handle handle = 0;
  CUdeviceptr address = 0;
  CUmemAllocationProp properties = device_pages();
  start();
  OK(cuMemCreate(&handle, bytes, &properties, 0));
  OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  sim_fail("cuMemMap", 2, false, CUDA_ERROR_UNKNOWN);
  REFUSED(cuMemMap(address, bytes, 0, handle, 0), UNKNOWN);
  OK(cuMemMap(address, bytes, 0, handle, 0));
}
