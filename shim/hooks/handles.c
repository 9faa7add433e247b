/* Calls that take a handle from cuMemCreate, which may be a stand-in. */
#include "shim/base/scope.h"
#include "shim/cuda/sharing/borrower.h"
#include "shim/cuda/sharing/lender.h"
#include "shim/cuda/stand_ins.h"
#include "shim/frameworks/framework.h"
#include "shim/hooks/forward.h"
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
  *properties = stand_in_properties(device->card.ordinal, info.traits);
  return CUDA_SUCCESS;
}

/* The driver's descriptor holds a page on the card for good, since nothing tells when its last copy
 * is closed. A ticket holds it only while it is imported. */
static bool export_ticket(int *descriptor, const struct device *device, uint64_t handle) {
  KEEP_ERRNO;
  NO_CANCEL;
  struct memory_name name;
  struct ticket ticket;
  return pool_name_stand_in(device->pool, handle, &name) == STATUS_OK &&
         lender_issue(device, name, &ticket) && (*descriptor = ticket_store(&ticket)) >= 0;
}

CUresult hook_cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle memory,
                                           CUmemAllocationHandleType type,
                                           unsigned long long flags) {
  struct stand_in_info info;
  const struct device *device = stand_in_find(memory, &info);
  if (device) {
    unsigned types = stand_in_properties(device->card.ordinal, info.traits).requestedHandleTypes;
    if (!shared || flags || !(types & type)) return CUDA_ERROR_INVALID_VALUE;
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && device->fits &&
        framework_traits(framework_of_library(CALLING_LIBRARY()))->prepare_import &&
        export_ticket(shared, device, memory))
      return CUDA_SUCCESS;
  }
  RETURN_UNWRAPPED(cuMemExportToShareableHandle, shared, memory, type, flags);
}

static bool holds_ticket(const void *shared, struct ticket *ticket) {
  KEEP_ERRNO;
  NO_CANCEL;
  return ticket_load((int)(uintptr_t)shared, ticket);
}

CUresult hook_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *memory, void *shared,
                                             CUmemAllocationHandleType type) {
  struct ticket ticket;
  bool is_ticket = memory && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && shim_is_active() &&
                   holds_ticket(shared, &ticket);
  return is_ticket ? borrow_page(&ticket, memory)
                   : driver()->cuMemImportFromShareableHandle(memory, shared, type);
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
