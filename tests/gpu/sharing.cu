// IPC, peer access, and the pointer queries from which libraries choose how to share a block.
#include "tests/gpu/kernels.h"

#include <cstdio>
#include <cstring>

namespace {

constexpr size_t BYTES = 3 * MiB + 20;

template <typename Value> Value attribute_of(CUdeviceptr at, CUpointer_attribute attribute) {
  Value value = {};
  if (CUresult code = cuPointerGetAttribute(&value, attribute, at))
    fail("attribute %d gave code %d", attribute, code);
  return value;
}

#define ATTRIBUTE_IS(at, name, wanted)                                                             \
  CHECK(attribute_of<uint64_t>(at, CU_POINTER_ATTRIBUTE_##name) == (wanted), "it is %#zx",         \
        size_t{attribute_of<uint64_t>(at, CU_POINTER_ATTRIBUTE_##name)})

void check_description(void *block, size_t bytes, bool plain) {
  printf("%s block of %zu bytes at %p\n", plain ? "plain" : "stream-ordered", bytes, block);
  CUdeviceptr last = address(block) + bytes - 1, base = 0;
  size_t size = 0;
  OK(cuMemGetAddressRange(&base, &size, last));
  CHECK(base == address(block) && size == bytes, "the range is %zu bytes at %#llx", size, base);
  CUcontext context = nullptr;
  OK(cuCtxGetCurrent(&context));
  ATTRIBUTE_IS(last, RANGE_START_ADDR, address(block));
  ATTRIBUTE_IS(last, RANGE_SIZE, bytes);
  ATTRIBUTE_IS(last, CONTEXT, plain ? address(context) : 0);
  ATTRIBUTE_IS(last, IS_LEGACY_CUDA_IPC_CAPABLE, plain ? 1u : 0u);
  CUmemGenericAllocationHandle pages = 0;
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuMemRetainAllocationHandle(&pages, block));
  if (plain) return;
  CUipcMemHandle handle;
  RETURNS(CUDA_ERROR_INVALID_VALUE, cuIpcGetMemHandle(&handle, address(block)));
}

} // namespace

CASE(pointer_queries_describe_the_block, "") {
  uint64_t previous_id = 0;
  for (bool plain : {true, false})
    for (size_t bytes : {size_t{100}, size_t{100}, BYTES, BYTES - 8, 200 * MiB + 1}) {
      void *block = plain ? PLAIN(bytes) : ORDERED(bytes, nullptr);
      check_description(block, bytes, plain);
      auto id = attribute_of<uint64_t>(address(block), CU_POINTER_ATTRIBUTE_BUFFER_ID);
      CHECK(id != previous_id, "two allocations have buffer id %zu", size_t{id});
      previous_id = id;
      OK(plain ? cudaFree(block) : cudaFreeAsync(block, nullptr));
    }
}

// The argument is an IPC handle in hexadecimal.
PROGRAM(ipc_importer) {
  cudaIpcMemHandle_t handle = {};
  CHECK(strlen(argument()) == 2 * sizeof handle, "the argument is no IPC handle");
  for (size_t i = 0; i < sizeof handle; ++i)
    sscanf(argument() + 2 * i, "%2hhx", reinterpret_cast<unsigned char *>(&handle.reserved[i]));
  void *block = nullptr;
  OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
  HOLDS(block, BYTES, 1, nullptr);
  fill(block, BYTES, 2, nullptr);
  OK(cudaDeviceSynchronize());
  OK(cudaIpcCloseMemHandle(block));
}

static void share_with_importer(void *block, bool importer_has_library) {
  cudaIpcMemHandle_t handle = {};
  OK(cudaIpcGetMemHandle(&handle, block));
  char text[2 * sizeof handle + 1];
  for (size_t i = 0; i < sizeof handle; ++i)
    snprintf(text + 2 * i, 3, "%02x", static_cast<unsigned char>(handle.reserved[i]));
  CHECK(run_program("ipc_importer", text, importer_has_library) == 0, "the importer failed");
}

CASE(a_recycled_block_is_shared_over_ipc, "") {
  for (bool importer_has_library : {false, true}) {
    OK(cudaFree(PLAIN(BYTES)));
    void *block = PLAIN(BYTES);
    fill(block, BYTES, 1, nullptr);
    OK(cudaDeviceSynchronize());
    share_with_importer(block, importer_has_library);
    HOLDS(block, BYTES, 2, nullptr);
    OK(cudaFree(block));
  }
}

// Uses more than the limit of these cases, so that all other pages leave.
static void crowd_out() {
  void *blocks[6];
  for (void *&block : blocks) fill(block = PLAIN(256 * MiB), 256 * MiB, 7, nullptr);
  for (void *block : blocks) HOLDS(block, 256 * MiB, 7, nullptr);
  for (void *block : blocks) OK(cudaFree(block));
}

CASE(fit_lends_a_block_that_is_away, "beyond GPUSHIM_MODE=fit GPUSHIM_LIMIT=1G") {
  PLAIN(BYTES);
  void *block = PLAIN(BYTES);
  fill(block, BYTES, 1, nullptr);
  crowd_out();
  share_with_importer(block, true);
  crowd_out();
  HOLDS(block, BYTES, 2, nullptr);
}

static void *map_whole(CUmemGenericAllocationHandle handle, size_t bytes) {
  CUdeviceptr base = 0;
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  OK(cuMemAddressReserve(&base, bytes, 0, 0, 0));
  OK(cuMemMap(base, bytes, 0, handle, 0));
  OK(cuMemSetAccess(base, bytes, &access, 1));
  return pointer(base);
}

CASE(fit_exports_a_long_allocation_in_use, "beyond GPUSHIM_MODE=fit GPUSHIM_LIMIT=1G") {
  constexpr size_t LONG = 600 * MiB;
  constexpr CUmemAllocationHandleType TYPE = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.requestedHandleTypes = TYPE;
  CUmemGenericAllocationHandle own = 0, imported = 0;
  int descriptor = -1;
  OK(cuMemCreate(&own, LONG, &properties, 0));
  void *first = map_whole(own, LONG);
  fill(first, LONG, 1, nullptr);
  OK(cuMemExportToShareableHandle(&descriptor, own, TYPE, 0));
  OK(cuMemImportFromShareableHandle(&imported, pointer(static_cast<CUdeviceptr>(descriptor)),
                                    TYPE));
  void *second = map_whole(imported, LONG);
  crowd_out();
  HOLDS(second, LONG, 1, nullptr);
  fill(second, LONG, 2, nullptr);
  HOLDS(first, LONG, 2, nullptr);
}

CASE(peers_reach_blocks_from_before_and_after_the_grant, "") {
  int devices = 0, reachable = 0;
  OK(cudaGetDeviceCount(&devices));
  if (devices > 1) OK(cudaDeviceCanAccessPeer(&reachable, 1, 0));
  if (!reachable) skip("needs two devices with peer access");
  void *blocks[4] = {PLAIN(BYTES), ORDERED(BYTES, nullptr)};
  cudaMemAccessDesc access = {};
  access.location.type = cudaMemLocationTypeDevice;
  access.location.id = 1;
  access.flags = cudaMemAccessFlagsProtReadWrite;
  OK(cudaMemPoolSetAccess(default_pool(), &access, 1));
  OK(cudaSetDevice(1));
  OK(cudaDeviceEnablePeerAccess(0, 0));
  OK(cudaSetDevice(0));
  blocks[2] = PLAIN(BYTES);
  blocks[3] = ORDERED(GiB, nullptr);
  for (void *block : blocks) fill(block, BYTES, 1, nullptr);
  OK(cudaDeviceSynchronize());
  OK(cudaSetDevice(1));
  for (void *block : blocks) HOLDS(block, BYTES, 1, nullptr);
}
