#include "shim/cuda/stand_ins.h"

#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/cuda/sharing/borrower.h"

#include <unistd.h>

/* A page's traits are the handle types that were asked for, and the flag FOR_RDMA. */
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

/* These kernel modules let a network card or a disk reach a page with no call that a hook could
 * see. */
static bool has_peer_memory(void) {
  static const char *const modules[] = {"/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem",
                                        "/sys/module/efa", "/sys/module/nvidia_fs"};
  static atomic_int answer;
  KEEP_ERRNO;
  for (size_t i = 0; !answer && i < sizeof modules / sizeof *modules; i++)
    if (access(modules[i], F_OK) == 0) answer = 1;
  if (!answer) answer = -1;
  return answer > 0;
}

/* Under --fit, a network card must not be given a page, since the page may move. So `frame_traits`
 * leave out FOR_RDMA, and the handle type that every frame has, and any frame can serve any
 * page. */
struct page_request stand_in_request(const struct device *device, size_t bytes,
                                     const CUmemAllocationProp *properties) {
  bool for_rdma = properties->allocFlags.gpuDirectRDMACapable;
  uint32_t traits = (uint32_t)properties->requestedHandleTypes | (for_rdma ? FOR_RDMA : 0);
  uint32_t needless = (device->fits ? FOR_RDMA : 0) |
                      (device->lends ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
  return (struct page_request){.bytes = bytes,
                               .traits = traits,
                               .frame_traits = traits & ~needless,
                               .is_pinned = for_rdma && !device->fits && has_peer_memory()};
}

CUmemAllocationProp stand_in_properties(CUdevice ordinal, uint32_t traits) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .requestedHandleTypes =
                                   (CUmemAllocationHandleType)(traits & HANDLE_TYPES),
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                               .allocFlags.gpuDirectRDMACapable = (traits & FOR_RDMA) != 0};
}

CUmemAllocationProp stand_in_frame_properties(const struct device *device, uint32_t frame_traits) {
  if (device->lends) frame_traits |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return stand_in_properties(device->card.ordinal, frame_traits);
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
             "%s failed: that memory cannot be shared, because %s", function,
             status == STATUS_FULL
                 ? "it must be on the card in one piece, and the card has no room for that"
                 : "it must be moved first, and the device did not pause for that");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  borrowed_note_export(*handle);
  return CUDA_SUCCESS;
}
