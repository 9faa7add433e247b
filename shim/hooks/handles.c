/* Calls that take a handle from cuMemCreate, which may be a stand-in. */
#include "shim/cuda/stand_ins.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

/* The whole body of an attempt that needs the driver's own handle for `memory`. */
#define RETURN_UNWRAPPED(symbol, ...)                                                              \
  do {                                                                                             \
    if (!shim_is_active()) return driver()->symbol(__VA_ARGS__);                                   \
    CUresult result = stand_in_unwrap(&memory, #symbol);                                           \
    return result == CUDA_SUCCESS ? driver_table.symbol(__VA_ARGS__) : result;                     \
  } while (false)

CUresult hook_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                     CUmemGenericAllocationHandle memory) {
  struct stand_in_info info;
  const struct device *device = properties ? stand_in_find(memory, &info) : NULL;
  if (!device) return driver()->cuMemGetAllocationPropertiesFromHandle(properties, memory);
  *properties = stand_in_properties(device->card.ordinal, info.traits, false);
  return CUDA_SUCCESS;
}

CUresult hook_cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle memory,
                                           CUmemAllocationHandleType type,
                                           unsigned long long flags) {
  RETURN_UNWRAPPED(cuMemExportToShareableHandle, shared, memory, type, flags);
}

static CUresult bind(CUmemGenericAllocationHandle object, size_t offset,
                     CUmemGenericAllocationHandle memory, size_t start, size_t bytes,
                     unsigned long long flags) {
  RETURN_UNWRAPPED(cuMulticastBindMem, object, offset, memory, start, bytes, flags);
}

CUresult hook_cuMulticastBindMem(CUmemGenericAllocationHandle object, size_t offset,
                                 CUmemGenericAllocationHandle memory, size_t start, size_t bytes,
                                 unsigned long long flags) {
  RETURN_ATTEMPT_WITH_RESCUE(cuMulticastBindMem, IN_CONTEXT,
                             bind(object, offset, memory, start, bytes, flags));
}

static CUresult bind_v2(CUmemGenericAllocationHandle object, CUdevice ordinal, size_t offset,
                        CUmemGenericAllocationHandle memory, size_t start, size_t bytes,
                        unsigned long long flags) {
  RETURN_UNWRAPPED(cuMulticastBindMem_v2, object, ordinal, offset, memory, start, bytes, flags);
}

CUresult hook_cuMulticastBindMem_v2(CUmemGenericAllocationHandle object, CUdevice ordinal,
                                    size_t offset, CUmemGenericAllocationHandle memory,
                                    size_t start, size_t bytes, unsigned long long flags) {
  RETURN_ATTEMPT_WITH_RESCUE(cuMulticastBindMem_v2, ON_DEVICE(ordinal),
                             bind_v2(object, ordinal, offset, memory, start, bytes, flags));
}

static CUresult bind_endpoint(cuuint32_t endpoint, CUdevice ordinal, cuuint64_t offset,
                              CUmemGenericAllocationHandle memory, cuuint64_t start,
                              cuuint64_t bytes, unsigned long long flags) {
  RETURN_UNWRAPPED(cuLogicalEndpointBindMem, endpoint, ordinal, offset, memory, start, bytes,
                   flags);
}

CUresult hook_cuLogicalEndpointBindMem(cuuint32_t endpoint, CUdevice ordinal, cuuint64_t offset,
                                       CUmemGenericAllocationHandle memory, cuuint64_t start,
                                       cuuint64_t bytes, unsigned long long flags) {
  RETURN_ATTEMPT_WITH_RESCUE(cuLogicalEndpointBindMem, ON_DEVICE(ordinal),
                             bind_endpoint(endpoint, ordinal, offset, memory, start, bytes, flags));
}
