#include "shim/driver/host_locations.h"

#include "pool/pool.h"

/* Values that the oldest headers lack. */
enum { LOCATION_HOST = 2, LOCATION_HOST_NUMA = 3 };
enum { ATTRIBUTE_HOST_NUMA_ID = 134, ATTRIBUTE_NODE_PAGES = 141, ATTRIBUTE_HOST_PAGES = 145 };

/* The nearest node, then one for each node by its number, then the kernel's choice. */
enum { NEAREST = 0, FIRST_NODE = 1, ANYWHERE = FIRST_NODE + 64, LOCATIONS };

/* `otherwise` if the driver does not know the attribute. */
static int attribute_of(CUdevice device, int attribute, int otherwise) {
  int value = 0;
  CUresult result =
      driver_table.cuDeviceGetAttribute(&value, (CUdevice_attribute)attribute, device);
  return result == CUDA_SUCCESS ? value : otherwise;
}

bool host_pages_are_offered(CUdevice device) {
  /* Pages on a node are older than their attribute. */
  int version = 0;
  bool is_recent = driver_table.cuDriverGetVersion(&version) != CUDA_SUCCESS || version >= 12020;
  return attribute_of(device, ATTRIBUTE_NODE_PAGES, is_recent) ||
         attribute_of(device, ATTRIBUTE_HOST_PAGES, false);
}

/* False for a location that is not worth a try. */
static bool locate(CUdevice device, unsigned index, uint64_t nodes, CUmemLocation *location) {
  if (index == ANYWHERE) {
    *location = (CUmemLocation){(CUmemLocationType)LOCATION_HOST, 0};
    return attribute_of(device, ATTRIBUTE_HOST_PAGES, false);
  }
  if (index != NEAREST && !(nodes >> (index - FIRST_NODE) & 1)) return false;
  int nearest = attribute_of(device, ATTRIBUTE_HOST_NUMA_ID, 0);
  if (nearest < 0) nearest = 0;
  *location = (CUmemLocation){(CUmemLocationType)LOCATION_HOST_NUMA,
                              index == NEAREST ? nearest : (int)index - FIRST_NODE};
  return index == NEAREST || location->id != nearest;
}

CUresult host_locations_create(CUdevice device, uint64_t bytes, unsigned *start,
                               CUmemGenericAllocationHandle *handle) {
  CUresult failure = CUDA_ERROR_NOT_SUPPORTED;
  uint64_t nodes = 0;
  for (unsigned step = 0; step < LOCATIONS; step++) {
    unsigned index = (*start + step) % LOCATIONS;
    /* Read at most once, and not at all while the nearest has room. */
    if (step == (*start == NEAREST)) nodes = host_nodes_under("");
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    if (!locate(device, index, nodes, &properties.location)) continue;
    CUresult result = driver_table.cuMemCreate(handle, bytes, &properties, 0);
    if (result == CUDA_SUCCESS) {
      *start = index;
      return result;
    }
    if (failure != CUDA_ERROR_OUT_OF_MEMORY) failure = result;
  }
  return failure;
}

/* A probe's page that the driver would not take back, or 0. */
static _Atomic CUmemGenericAllocationHandle unreleased;

static void release_probe(CUmemGenericAllocationHandle handle) {
  if (handle && driver_table.cuMemRelease(handle) != CUDA_SUCCESS) unreleased = handle;
}

void host_locations_trim(void) { release_probe(atomic_exchange(&unreleased, 0)); }

bool host_pages_are_refused(CUdevice device) {
  CUmemGenericAllocationHandle handle = 0;
  CUresult result = host_locations_create(device, SLOT_BYTES, &(unsigned){NEAREST}, &handle);
  if (result == CUDA_SUCCESS) release_probe(handle);
  return result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY;
}
