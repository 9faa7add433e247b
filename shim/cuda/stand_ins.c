#include "shim/cuda/stand_ins.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/options/options.h"

#include <unistd.h>

/* A page's traits are the handle types that were asked for, and this. */
enum { HANDLE_TYPES = 0xff, FOR_RDMA = 0x100 };
enum { HANDLE_TYPE_FABRIC = 8 };

static atomic_bool fabric_works;

bool stand_in_would_do(const struct device *device, size_t bytes,
                       const CUmemAllocationProp *properties, unsigned long long flags) {
  unsigned types = properties->requestedHandleTypes;

  return device->can_spill && !flags && bytes % SLOT_BYTES == 0 &&
         properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
         properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
         !properties->win32HandleMetaData && !properties->allocFlags.compressionType &&
         !properties->allocFlags.usage &&
         !(types & ~(unsigned)(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR |
                               (fabric_works ? HANDLE_TYPE_FABRIC : 0)));
}

CUresult stand_in_probe(const CUmemAllocationProp *properties, bool can_do_without) {
  if (fabric_works || !((unsigned)properties->requestedHandleTypes & HANDLE_TYPE_FABRIC))
    return CUDA_SUCCESS;
  CUmemGenericAllocationHandle handle = 0;
  CUresult result = driver_table.cuMemCreate(&handle, SLOT_BYTES, properties, 0);
  if (result == CUDA_SUCCESS) fabric_works = driver_table.cuMemRelease(handle) == CUDA_SUCCESS;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && can_do_without) return CUDA_ERROR_NOT_PERMITTED;
  return result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED ? result
                                                                                  : CUDA_SUCCESS;
}

/* This kernel module lets a network card reach a page with no call that a hook could see. */
static bool has_peer_memory(void) {
  static atomic_int answer;
  KEEP_ERRNO;
  if (!answer) answer = access("/sys/module/nvidia_peermem", F_OK) == 0 ? 1 : -1;
  return answer > 0;
}

struct page_request stand_in_request(size_t bytes, const CUmemAllocationProp *properties) {
  bool for_rdma = properties->allocFlags.gpuDirectRDMACapable;
  return (struct page_request){
      .bytes = bytes,
      .traits = (uint32_t)properties->requestedHandleTypes | (for_rdma ? FOR_RDMA : 0),
      .is_pinned = for_rdma && options.mode != MODE_FIT && has_peer_memory()};
}

CUmemAllocationProp stand_in_properties(CUdevice ordinal, uint32_t traits, bool as_created) {
  /* A network card must not be given a page that may move. */
  if (as_created && options.mode == MODE_FIT) traits &= ~(uint32_t)FOR_RDMA;
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .requestedHandleTypes =
                                   (CUmemAllocationHandleType)(traits & HANDLE_TYPES),
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                               .allocFlags.gpuDirectRDMACapable = (traits & FOR_RDMA) != 0};
}

struct device *stand_in_find(CUmemGenericAllocationHandle handle, struct stand_in_info *info) {
  struct device *device = devices();
  while (device && pool_describe_stand_in(device->pool, handle, info) != STATUS_OK)
    device = device->next;
  return device;
}

CUresult stand_in_unwrap(CUmemGenericAllocationHandle *handle, const char *function) {
  static atomic_flag said = ATOMIC_FLAG_INIT;
  for (struct device *device = devices(); device; device = device->next) {
    uint64_t own = 0;
    int status = pool_export_stand_in(device->pool, *handle, &own);
    if (status == STATUS_DECLINED) continue;
    if (status == STATUS_OK) {
      *handle = own;
      break;
    }
    log_line(atomic_flag_test_and_set(&said) ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR,
             "%s failed: that memory cannot be shared, because gpushim has %s", function,
             status == STATUS_FULL ? "put it on the host, as the card was full"
                                   : "cut it into pages that can move to the host");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}
