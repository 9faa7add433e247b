/* Virtual memory management: reserved addresses, physical allocations, and mappings between them.
 * An allocation is mapped whole, at any number of addresses, and no call here waits for work. */
#include "tests/support/sim/driver.h"
#include <fcntl.h>
#include <sys/stat.h>

typedef struct Physical {
  Node handle; /* keyed by a serial number, which is never reused */
  uint64_t size;
  int device;
  bool is_imported; /* so that it is not charged here */
  size_t retains, mappings;
  CUmemAllocationProp properties;
  Memory *memory;
} Physical;

Node *reservations;
static Node *physicals;

CUresult locate(const CUmemLocation *location, int *device) {
  int type = (int)location->type;
  if (type == CU_MEM_LOCATION_TYPE_DEVICE) {
    *device = location->id;
    return check_device(*device);
  }
  /* The id's low byte is the device, and the next the domain. Domains share the card's bytes. */
  if (type == LOCATION_LOCALITY_DOMAIN && config.version >= 13050) {
    REQUIRE(location->id >= 0 && location->id >> 8 < LOCALITY_DOMAINS);
    *device = location->id & 0xff;
    return check_device(*device);
  }
  bool is_node =
      type == LOCATION_HOST_NUMA && location->id >= 0 && location->id < config.host_nodes;
  REQUIRE(config.version >= 12020 && (type == LOCATION_HOST || is_node));
  *device = HOST;
  return CUDA_SUCCESS;
}

CUresult apply_grants(const CUmemAccessDesc *grants, size_t count, uint32_t *readers,
                      uint32_t *writers) {
  REQUIRE(grants && count);
  for (size_t i = 0; i < count; i++) {
    int device = HOST;
    TRY(locate(&grants[i].location, &device));
    CUmemAccess_flags flags = grants[i].flags;
    bool writes = flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    REQUIRE(writes || flags <= CU_MEM_ACCESS_FLAGS_PROT_READ);
    if (device == HOST) return CUDA_ERROR_NOT_SUPPORTED; /* the addresses are only numbers */
    *readers = flags ? *readers | device_bit(device) : *readers & ~device_bit(device);
    *writers = writes ? *writers | device_bit(device) : *writers & ~device_bit(device);
  }
  return CUDA_SUCCESS;
}

static CUresult check_properties(const CUmemAllocationProp *properties, int *device) {
  REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  TRY(locate(&properties->location, device));
  REQUIRE((int)properties->location.type != LOCATION_HOST || config.version >= 13000);
  bool supported = *device != HOST && devices[*device].has_vmm;
  for (int i = 0; *device == HOST && i < config.device_count; i++)
    supported |= devices[i].has_host_pages;
  return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

/* The bytes on the node that the location names, or null. */
static uint64_t *node_of(const CUmemLocation *location) {
  static uint64_t used[MAX_NODES];
  return (int)location->type == LOCATION_HOST_NUMA ? &used[location->id] : NULL;
}

static bool is_pages(uint64_t size) { return size && size % PAGE == 0; }

static bool has_mappings(uint64_t start, uint64_t size) {
  const Node *next = tree_from(regions, start);
  return tree_containing(regions, start) || (next && next->start - start < size);
}

SIM_API CUresult cuMemGetAllocationGranularity(size_t *granularity,
                                               const CUmemAllocationProp *properties,
                                               CUmemAllocationGranularity_flags option) {
  ENTER(cuMemGetAllocationGranularity);
  int device = HOST;
  REQUIRE(granularity && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  TRY(check_properties(properties, &device));
  *granularity = PAGE;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment,
                                     CUdeviceptr hint, unsigned long long flags) {
  ENTER(cuMemAddressReserve);
  REQUIRE(address && is_pages(size) && (alignment & (alignment - 1)) == 0 && hint % PAGE == 0 &&
          flags == 0);
  uint64_t start = addresses_take(size, larger(alignment, PAGE));
  if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
  Node *reservation = NEW(Node);
  *reservation = (Node){.start = start, .size = size};
  tree_insert(&reservations, reservation);
  objects.reservations++;
  *address = start;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  ENTER(cuMemAddressFree);
  Node *reservation = tree_at(reservations, address);
  REQUIRE(reservation && reservation->size == size && !has_mappings(address, size));
  tree_remove(&reservations, reservation);
  free(reservation);
  addresses_give(address, size);
  objects.reservations--;
  return CUDA_SUCCESS;
}

static Physical *physical_new(uint64_t size, int device, const CUmemAllocationProp *properties) {
  static uint64_t serial;
  Physical *physical = NEW(Physical);
  *physical = (Physical){.handle.start = ++serial,
                         .size = size,
                         .device = device,
                         .retains = 1,
                         .properties = *properties,
                         .memory = memory_new()};
  tree_insert(&physicals, &physical->handle);
  objects.handles++;
  return physical;
}

SIM_API CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                             const CUmemAllocationProp *properties, unsigned long long flags) {
  ENTER(cuMemCreate);
  int device = HOST;
  REQUIRE(handle && is_pages(size) && flags == 0);
  TRY(check_properties(properties, &device));
  uint64_t *node = node_of(&properties->location);
  REQUIRE(!node || !config.no_mempolicy);
  if (node && size > config.host_bytes / (uint64_t)config.host_nodes - *node)
    return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(card_charge(device, size));
  /* There is no fabric. That a full card is reported first is the worse case, and not measured. */
  enum { HANDLE_TYPE_FABRIC = 8 };
  if ((unsigned)properties->requestedHandleTypes & HANDLE_TYPE_FABRIC) {
    card_refund(device, size);
    return CUDA_ERROR_NOT_PERMITTED;
  }
  if (node) *node += size;
  *handle = physical_new(size, device, properties)->handle.start;
  return CUDA_SUCCESS;
}

static Physical *retained(CUmemGenericAllocationHandle handle) {
  Physical *physical = tree_at(physicals, handle);
  return physical && physical->retains ? physical : NULL;
}

static void destroy_if_unused(Physical *physical) {
  if (physical->retains || physical->mappings) return;
  if (!physical->is_imported) card_refund(physical->device, physical->size);
  uint64_t *node = node_of(&physical->properties.location);
  if (node) *node -= physical->size;
  memory_release(physical->memory);
  tree_remove(&physicals, &physical->handle);
  free(physical);
  objects.handles--;
}

SIM_API CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(cuMemRelease);
  Physical *physical = retained(handle);
  REQUIRE(physical);
  physical->retains--;
  destroy_if_unused(physical);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                          CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER(cuMemMap);
  Physical *physical = retained(handle);
  const Node *reservation = tree_containing(reservations, address);
  REQUIRE(physical && reservation && is_pages(size) && address % PAGE == 0 && flags == 0);
  REQUIRE(size <= reservation->start + reservation->size - address && !has_mappings(address, size));
  if (offset || size != physical->size) return CUDA_ERROR_NOT_SUPPORTED;
  physical->memory->references++;
  physical->mappings++;
  Region *region = region_new(MAPPING, address, size,
                              physical->device == HOST ? 0 : physical->device, physical->memory);
  region->on_host = physical->device == HOST;
  region->physical = physical;
  objects.mappings++;
  return CUDA_SUCCESS;
}

static bool is_whole_mappings(uint64_t address, uint64_t size) {
  uint64_t covered = 0;
  while (covered < size) {
    const Region *region = tree_at(regions, address + covered);
    if (!region || region->kind != MAPPING) return false;
    covered += region->range.size;
  }
  return size && covered == size;
}

SIM_API CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  ENTER(cuMemUnmap);
  REQUIRE(is_whole_mappings(address, size));
  for (uint64_t at = address; at < address + size;) {
    Region *region = tree_at(regions, at);
    at += region->range.size;
    region_check_unused(region, NULL, "unmapped");
    tree_remove(&regions, &region->range);
    region->physical->mappings--;
    destroy_if_unused(region->physical);
    region_release(region);
    objects.mappings--;
  }
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants,
                                size_t count) {
  ENTER(cuMemSetAccess);
  REQUIRE(is_whole_mappings(address, size));
  for (uint64_t at = address; at < address + size;) {
    Region *region = tree_at(regions, at);
    at += region->range.size;
    uint32_t readers = region->readers;
    uint32_t writers = region->writers;
    TRY(apply_grants(grants, count, &readers, &writers));
    region->readers = readers;
    region->writers = writers;
  }
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                                CUdeviceptr address) {
  ENTER(cuMemGetAccess);
  int device = HOST;
  const Region *region = tree_containing(regions, address);
  REQUIRE(flags && location && region && region->kind == MAPPING);
  TRY(locate(location, &device));
  *flags = device == HOST ? CU_MEM_ACCESS_FLAGS_PROT_NONE
                          : region_access(region, &(Context){.device = device});
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  ENTER(cuMemRetainAllocationHandle);
  const Region *region = tree_containing(regions, (uintptr_t)address);
  REQUIRE(handle && region && region->kind == MAPPING);
  region->physical->retains++;
  *handle = region->physical->handle.start;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                        CUmemGenericAllocationHandle handle) {
  ENTER(cuMemGetAllocationPropertiesFromHandle);
  const Physical *physical = retained(handle);
  REQUIRE(properties && physical);
  *properties = physical->properties;
  return CUDA_SUCCESS;
}

/* The descriptor is that of a file with the bytes, in which those never written read as 0. */
SIM_API CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                              CUmemAllocationHandleType type,
                                              unsigned long long flags) {
  ENTER(cuMemExportToShareableHandle);
  const Physical *physical = retained(handle);
  REQUIRE(shared && physical && !flags && physical->properties.requestedHandleTypes & type);
  memory_share(physical->memory, physical->size, -1);
  *(int *)shared = fcntl(physical->memory->file, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

/* The memory is taken to be on the first card. */
SIM_API CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                                CUmemAllocationHandleType type) {
  ENTER(cuMemImportFromShareableHandle);
  int file = (int)(uintptr_t)shared;
  struct stat status;
  REQUIRE(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && fstat(file, &status) == 0 &&
          is_pages((uint64_t)status.st_size));
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  Physical *physical = physical_new((uint64_t)status.st_size, 0, &properties);
  physical->is_imported = true;
  memory_share(physical->memory, physical->size, fcntl(file, F_DUPFD_CLOEXEC, 0));
  *handle = physical->handle.start;
  return CUDA_SUCCESS;
}

/* Binds by handle are only checked; bindings.c keeps those by address. */
static CUresult check_bind(CUmemGenericAllocationHandle handle, uint64_t end) {
  const Physical *physical = retained(handle);
  REQUIRE(physical && physical->device != HOST && end <= physical->size);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMulticastBindMem(CUmemGenericAllocationHandle object, size_t offset,
                                    CUmemGenericAllocationHandle handle, size_t start, size_t bytes,
                                    unsigned long long flags) {
  ENTER(cuMulticastBindMem);
  REQUIRE(object && offset % PAGE == 0 && !flags);
  return check_bind(handle, start + bytes);
}

SIM_API CUresult cuMulticastBindMem_v2(CUmemGenericAllocationHandle object, CUdevice device,
                                       size_t offset, CUmemGenericAllocationHandle handle,
                                       size_t start, size_t bytes, unsigned long long flags) {
  ENTER(cuMulticastBindMem);
  TRY(check_device(device));
  REQUIRE(object && offset % PAGE == 0 && !flags);
  return check_bind(handle, start + bytes);
}

SIM_API CUresult cuLogicalEndpointBindMem(cuuint32_t endpoint, CUdevice device, cuuint64_t offset,
                                          CUmemGenericAllocationHandle handle, cuuint64_t start,
                                          cuuint64_t bytes, unsigned long long flags) {
  ENTER(cuLogicalEndpointBindMem);
  TRY(check_device(device));
  REQUIRE(endpoint && offset % PAGE == 0 && !flags);
  return check_bind(handle, start + bytes);
}

CUmemAllocationHandleType mapping_handle_types(const Region *region) {
  return region->physical->properties.requestedHandleTypes;
}
