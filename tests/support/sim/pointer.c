/* What a program can ask about an address, and legacy IPC handles. An imported block has the
 * exporter's size but not its contents. */
#include "tests/support/sim/driver.h"
#include <unistd.h>

enum { ATTRIBUTE_CAN_DECOMPRESS = 21 }; /* from CUDA 12.8 on */

SIM_API CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  ENTER(cuMemGetAddressRange);
  if (!base && !size) return CUDA_SUCCESS;
  if (base) *base = 0;
  if (size) *size = 0;
  Context *context = NULL;
  TRY(context_find(NULL, &context));
  const Region *region = tree_containing(regions, address);
  if (!region) return CUDA_ERROR_NOT_FOUND;
  /* The real driver gives no base for a host page. */
  if (base) *base = region->kind == MAPPING && region->on_host ? 0 : region->range.start;
  if (size) *size = region->range.size;
  return CUDA_SUCCESS;
}

static size_t width_of(CUpointer_attribute attribute) {
  switch ((int)attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
  case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
  case CU_POINTER_ATTRIBUTE_MAPPED:
  case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
  case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
  case ATTRIBUTE_CAN_DECOMPRESS:
    return sizeof(uint32_t);
  default:
    return sizeof(uint64_t);
  }
}

static uint64_t handle_types(const Region *region) {
  if (region->kind == MAPPING) return mapping_handle_types(region);
  return region->pool ? pool_handle_types(region->pool) : CU_MEM_HANDLE_TYPE_NONE;
}

static bool has_host_pointer(const Region *region) {
  return region->memory->host && !region->memory->shared_bytes;
}

static uint64_t attribute_of(const Region *region, CUpointer_attribute attribute,
                             CUdeviceptr address) {
  const Node *range =
      region->kind == MAPPING ? tree_containing(reservations, address) : &region->range;
  uint64_t unit = region->kind == POOLED ? POOL_CHUNK : PAGE;
  uint64_t first_page = region->range.start / unit * unit;
  switch ((int)attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return (uintptr_t)region->context;
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return region->on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return context_current() ? address : 0;
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return has_host_pointer(region) ? address : 0;
  case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    return region->sync_memops;
  case CU_POINTER_ATTRIBUTE_BUFFER_ID:
  case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
    return region->buffer_id;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return region->kind == MANAGED;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return (uint64_t)region->device;
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
  case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
  case ATTRIBUTE_CAN_DECOMPRESS:
    return region->kind == PLAIN;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return range->start;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return range->size;
  case CU_POINTER_ATTRIBUTE_MAPPED:
    return 1;
  case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    return handle_types(region);
  case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
    if (context_current()) return region_access(region, context_current());
    return region->kind == MAPPING ? CU_MEM_ACCESS_FLAGS_PROT_NONE
                                   : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    return (uintptr_t)region->pool;
  case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    return first_page;
  case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    return round_up(region->range.start + region->range.size, unit) - first_page;
  default:
    return 0;
  }
}

static CUresult answer(void *out, CUpointer_attribute attribute, uint64_t value) {
  int last =
      config.version >= 12080 ? ATTRIBUTE_CAN_DECOMPRESS : CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
  REQUIRE(out && attribute > 0 && (int)attribute <= last &&
          attribute != CU_POINTER_ATTRIBUTE_P2P_TOKENS);
  uint32_t narrow = (uint32_t)value;
  if (width_of(attribute) == sizeof narrow)
    memcpy(out, &narrow, sizeof narrow);
  else
    memcpy(out, &value, sizeof value);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute,
                                       CUdeviceptr address) {
  ENTER(cuPointerGetAttribute);
  const Region *region = tree_containing(regions, address);
  REQUIRE(region);
  TRY(answer(out, attribute, attribute_of(region, attribute, address)));
  REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || has_host_pointer(region));
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && !context_current())
    return CUDA_ERROR_INVALID_CONTEXT;
  return CUDA_SUCCESS;
}

/* An unknown address passes for pageable memory. Only a reservation gives it a range. */
static CUresult answer_unknown(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Node *range = tree_containing(reservations, address);
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return answer(out, attribute, address);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return answer(out, attribute, (uint64_t)CU_DEVICE_INVALID);
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return range ? answer(out, attribute, range->start) : CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return range ? answer(out, attribute, range->size) : CUDA_SUCCESS;
  default:
    return answer(out, attribute, 0);
  }
}

SIM_API CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                        CUdeviceptr address) {
  ENTER(cuPointerGetAttributes);
  REQUIRE(count && attributes && out);
  const Region *region = tree_containing(regions, address);
  for (unsigned i = 0; i < count; i++)
    TRY(region ? answer(out[i], attributes[i], attribute_of(region, attributes[i], address))
               : answer_unknown(out[i], attributes[i], address));
  return CUDA_SUCCESS;
}

SIM_API CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                                       CUdeviceptr address) {
  ENTER(cuPointerSetAttribute);
  Region *region = tree_containing(regions, address);
  REQUIRE(value && region);
  if (region->kind == MAPPING) return CUDA_ERROR_NOT_SUPPORTED;
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
  region->sync_memops = *(const uint8_t *)value != 0;
  return CUDA_SUCCESS;
}

#define EXPORT_MAGIC 0x73696d2d69706321U
typedef struct Export {
  uint64_t magic, process, buffer_id, size;
} Export;

/* As cuda.h has it for pages that were not made for RDMA. The descriptor is a dummy. */
SIM_API CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                               CUmemRangeHandleType type,
                                               unsigned long long flags) {
  ENTER(cuMemGetHandleForAddressRange);
  const Region *region = tree_containing(regions, address);
  REQUIRE(handle && bytes && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && !flags);
  REQUIRE(region && region->kind == PLAIN);
  *(int *)handle = -1;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  ENTER(cuIpcGetMemHandle);
  const Region *region = tree_containing(regions, address);
  REQUIRE(handle && region && region->kind == PLAIN);
  Export export = {EXPORT_MAGIC, (uint64_t)getpid(), region->buffer_id, region->range.size};
  *handle = (CUipcMemHandle){{0}};
  memcpy(handle->reserved, &export, sizeof export);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle,
                                       unsigned flags) {
  ENTER(cuIpcOpenMemHandle);
  Context *context = NULL;
  TRY(context_usable(NULL, &context));
  Export export;
  memcpy(&export, handle.reserved, sizeof export);
  REQUIRE(address && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && export.magic == EXPORT_MAGIC);
  if (export.process == (uint64_t)getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  uint64_t start = addresses_take(round_up(export.size, PAGE), PAGE);
  if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
  block_new(IMPORTED, start, export.size, context);
  *address = start;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  return cuIpcOpenMemHandle_v2(address, handle, flags);
}

SIM_API CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ENTER(cuIpcCloseMemHandle);
  Region *region = tree_at(regions, address);
  REQUIRE(region && region->kind == IMPORTED);
  return block_free_waiting(region);
}

bool sim_is_on_host(CUdeviceptr address) {
  LOCK();
  const Region *region = tree_containing(regions, address);
  return region && region->on_host;
}
