/* Memory that is bound to multicast objects and logical endpoints, as cuda.h describes it. Any
 * number names an object, and it has no end. A bind covers part of one stream-ordered block or one
 * mapping, and takes a page of the card. */
#include "tests/support/sim/driver.h"

typedef struct Binding {
  LIST_ENTRY(Binding) link;
  bool to_endpoint;
  uint64_t object, offset, bytes;
  int device;
} Binding;

static LIST_HEAD(, Binding) bindings;

static bool overlaps(const Binding *one, const Binding *other) {
  return one->to_endpoint == other->to_endpoint && one->object == other->object &&
         one->device == other->device && one->offset < other->offset + other->bytes &&
         other->offset < one->offset + one->bytes;
}

/* A device of HOST stands for that of the memory. */
static CUresult bind_range(Binding wanted, uint64_t address, unsigned long long flags) {
  const Region *region = tree_containing(regions, address);
  REQUIRE(region && (region->kind == POOLED || region->kind == MAPPING) && flags == 0);
  REQUIRE(wanted.bytes && (wanted.bytes | wanted.offset | address) % PAGE == 0);
  REQUIRE(wanted.bytes <= region->range.start + region->range.size - address);
  REQUIRE(wanted.device == HOST || wanted.device == region->device);
  wanted.device = region->device;
  Binding *binding = NULL;
  LIST_FOREACH(binding, &bindings, link) { REQUIRE(!overlaps(binding, &wanted)); }
  TRY(card_charge(wanted.device, PAGE));
  binding = NEW(Binding);
  *binding = wanted;
  LIST_INSERT_HEAD(&bindings, binding, link);
  objects.bound_bytes += wanted.bytes;
  return CUDA_SUCCESS;
}

/* A multicast unbind repeats the extent of one bind. An endpoint's may enclose several. */
static CUresult unbind_range(Binding extent) {
  CUresult result = CUDA_ERROR_INVALID_VALUE;
  for (Binding *next = LIST_FIRST(&bindings); next;) {
    Binding *binding = next;
    next = LIST_NEXT(binding, link);
    if (!overlaps(binding, &extent)) continue;
    REQUIRE(binding->offset >= extent.offset &&
            binding->offset + binding->bytes <= extent.offset + extent.bytes);
    REQUIRE(extent.to_endpoint || binding->bytes == extent.bytes);
    card_refund(binding->device, PAGE);
    objects.bound_bytes -= binding->bytes;
    LIST_REMOVE(binding, link);
    free(binding);
    result = CUDA_SUCCESS;
  }
  return result;
}

SIM_API CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle object, size_t offset,
                                     CUdeviceptr address, size_t bytes, unsigned long long flags) {
  ENTER(cuMulticastBindAddr);
  return bind_range((Binding){{0}, false, object, offset, bytes, HOST}, address, flags);
}

SIM_API CUresult cuMulticastBindAddr_v2(CUmemGenericAllocationHandle object, CUdevice device,
                                        size_t offset, CUdeviceptr address, size_t bytes,
                                        unsigned long long flags) {
  ENTER(cuMulticastBindAddr);
  TRY(check_device(device));
  return bind_range((Binding){{0}, false, object, offset, bytes, device}, address, flags);
}

SIM_API CUresult cuMulticastUnbind(CUmemGenericAllocationHandle object, CUdevice device,
                                   size_t offset, size_t bytes) {
  ENTER(cuMulticastUnbind);
  return unbind_range((Binding){{0}, false, object, offset, bytes, device});
}

SIM_API CUresult cuLogicalEndpointBindAddr(cuuint32_t endpoint, CUdevice device, cuuint64_t offset,
                                           void *address, cuuint64_t bytes,
                                           unsigned long long flags) {
  ENTER(cuLogicalEndpointBindAddr);
  TRY(check_device(device));
  return bind_range((Binding){{0}, true, endpoint, offset, bytes, device}, (uintptr_t)address,
                    flags);
}

SIM_API CUresult cuLogicalEndpointUnbind(cuuint32_t endpoint, CUdevice device, cuuint64_t offset,
                                         cuuint64_t bytes) {
  ENTER(cuLogicalEndpointUnbind);
  return unbind_range((Binding){{0}, true, endpoint, offset, bytes, device});
}
