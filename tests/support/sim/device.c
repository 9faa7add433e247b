/* What a program can ask about a card. */
#include "tests/support/sim/driver.h"
#include <stdio.h>

/* Attributes from CUDA 12.2 on. */
enum {
  ATTRIBUTE_HOST_NUMA_ID = 134,
  ATTRIBUTE_HOST_NUMA_VMM = 141,
  ATTRIBUTE_HOST_VMM = 145,
  ATTRIBUTE_END = 148
};

SIM_API CUresult cuDeviceGetCount(int *count) {
  ENTER(cuDeviceGetCount);
  REQUIRE(count);
  *count = config.device_count;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(cuDeviceGet);
  REQUIRE(device);
  TRY(check_device(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  ENTER(cuDeviceGetName);
  REQUIRE(name && length > 0);
  TRY(check_device(device));
  (void)snprintf(name, (size_t)length, "Simulated GPU");
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
  ENTER(cuDeviceGetPCIBusId);
  REQUIRE(id && length > 0);
  TRY(check_device(device));
  (void)snprintf(id, (size_t)length, "0000:%02X:00.0", (unsigned)devices[device].card + 1);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  ENTER(cuDeviceGetUuid);
  REQUIRE(uuid);
  TRY(check_device(device));
  *uuid = (CUuuid){"simulated-card-"};
  uuid->bytes[sizeof uuid->bytes - 1] = (char)('0' + devices[device].card);
  return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid
SIM_API CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return cuDeviceGetUuid_v2(uuid, device);
}

SIM_API CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  ENTER(cuDeviceTotalMem);
  REQUIRE(bytes);
  TRY(check_device(device));
  *bytes = config.card_bytes;
  return CUDA_SUCCESS;
}

SIM_API CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  ENTER(cuDeviceCanAccessPeer);
  REQUIRE(can);
  TRY(check_device(device));
  TRY(check_device(peer));
  *can = device != peer && !config.no_peers;
  return CUDA_SUCCESS;
}

static int attribute_of(const Device *device, int attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    return device->has_vmm;
  case ATTRIBUTE_HOST_NUMA_VMM:
  case ATTRIBUTE_HOST_VMM:
    return device->has_vmm && device->has_host_pages;
  case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    return device->integrated;
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
    return device->has_pools;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    return 1;
  case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
    return BLOCK_ALIGNMENT;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return 9;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return 2048;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return SIM_RESIDENT_THREADS / 2048;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    return device->card + 1;
  default:
    return 0;
  }
}

SIM_API CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER(cuDeviceGetAttribute);
  int end =
      config.version >= 13000 ? ATTRIBUTE_END : ATTRIBUTE_HOST_NUMA_ID + (config.version >= 12020);
  REQUIRE(value && (int)attribute > 0 && (int)attribute < end);
  TRY(check_device(device));
  *value = attribute_of(&devices[device], (int)attribute);
  return CUDA_SUCCESS;
}
