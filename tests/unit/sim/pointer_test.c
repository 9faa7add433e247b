/* Pointer queries, against what an H100 answered. */
#include "tests/unit/sim/card.h"

/* An output before the call, and after a 32-bit answer. */
#define BEFORE 0xaaaaaaaaaaaaaaaaULL
#define NARROW(value) (0xaaaaaaaa00000000ULL | (value))
#define NOT_ZERO 0x1234ULL
enum { ATTRIBUTES = 22 };

typedef struct Expected {
  uint64_t context, type, start, size, plain, pool, mapping_base, mapping_size;
} Expected;

static void check_attributes(CUdeviceptr address, const uint64_t expected[ATTRIBUTES], bool known) {
  for (int number = 1; number < ATTRIBUTES; number++) {
    CUpointer_attribute attribute = (CUpointer_attribute)number;
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS) continue;
    uint64_t single = BEFORE;
    uint64_t plural = BEFORE;
    void *output = &plural;
    bool answers = known && attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER;
    GIVES(answers ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE,
          cuPointerGetAttribute(&single, attribute, address));
    OK(cuPointerGetAttributes(1, &attribute, &output, address));
    cr_assert_eq(single, known ? plural : BEFORE, "attribute %d", number);
    cr_assert(expected[number] == NOT_ZERO ? plural != 0 : plural == expected[number],
              "attribute %d is %#lx", number, plural);
  }
}

static void check_known(CUdeviceptr address, Expected is) {
  const uint64_t values[ATTRIBUTES] = {0,
                                       is.context,
                                       NARROW(is.type),
                                       address,
                                       0,
                                       0,
                                       NARROW(0),
                                       NOT_ZERO,
                                       NARROW(0),
                                       NARROW(0),
                                       NARROW(is.plain),
                                       is.start,
                                       is.size,
                                       NARROW(1),
                                       0,
                                       NARROW(is.plain),
                                       NARROW(3),
                                       is.pool,
                                       is.mapping_size,
                                       is.mapping_base,
                                       NOT_ZERO,
                                       NARROW(is.plain)};
  check_attributes(address, values, true);
}

static void check_unknown(CUdeviceptr address, uint64_t start, uint64_t size) {
  const uint64_t values[ATTRIBUTES] = {
      0,        0,         NARROW(0),           0,         address, 0,    NARROW(0),
      0,        NARROW(0), NARROW(0xfffffffeU), NARROW(0), start,   size, NARROW(0),
      0,        NARROW(0), NARROW(0),           0,         0,       0,    0,
      NARROW(0)};
  check_attributes(address, values, false);
  GIVES(CUDA_ERROR_NOT_FOUND, cuMemGetAddressRange(NULL, &(size_t){0}, address));
}

static void check_range(CUdeviceptr address, CUdeviceptr expected_base, size_t expected_size) {
  CUdeviceptr base = 0;
  size_t size = 0;
  OK(cuMemGetAddressRange(&base, &size, address));
  cr_assert_eq(base, expected_base);
  cr_assert_eq(size, expected_size);
}

static void check_sharing(CUdeviceptr address, CUresult ipc, CUresult retain, CUresult memops) {
  CUipcMemHandle handle;
  CUmemGenericAllocationHandle page = 0;
  CUmemPoolPtrExportData exported;
  unsigned one = 1;
  GIVES(ipc, cuIpcGetMemHandle(&handle, address));
  GIVES(retain, cuMemRetainAllocationHandle(&page, (void *)(uintptr_t)address));
  GIVES(memops, cuPointerSetAttribute(&one, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemPoolExportPointer(&exported, address));
}

Test(pointer, plain) {
  CUcontext context = open_card();
  CUdeviceptr block = plain(5000);
  check_known(block + 8,
              (Expected){(uintptr_t)context, CU_MEMORYTYPE_DEVICE, block, 5000, 1, 0, block, PAGE});
  check_range(block + 8, block, 5000);
  check_sharing(block, CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS);
  check_unknown(block + 5000, BEFORE, BEFORE);
  OK(cuMemFree(block));
  check_unknown(block, BEFORE, BEFORE);
}

Test(pointer, ordered) {
  open_card();
  CUdeviceptr first = ordered(100, NULL);
  CUdeviceptr block = ordered(5000, NULL);
  cr_assert_eq(block, first + 512);
  check_known(block + 8, (Expected){0, CU_MEMORYTYPE_DEVICE, block, 5000, 0,
                                    (uintptr_t)default_pool(), first, 32 * MIB});
  check_range(block + 8, block, 5000);
  check_sharing(block, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS);
  check_unknown(block + 5000, BEFORE, BEFORE);
  OK(sim_kernel(NULL, block, 5000));
  OK(cuMemFreeAsync(block, NULL));
  check_unknown(block, BEFORE, BEFORE);
}

Test(pointer, mapped_by_hand) {
  open_card();
  CUdeviceptr base = reserve(GIB);
  CUdeviceptr host = base + PAGE;
  map(base, new_page(CU_MEM_LOCATION_TYPE_DEVICE));
  map(host, new_page(ON_HOST_NUMA));
  check_known(base + 8, (Expected){0, CU_MEMORYTYPE_DEVICE, base, GIB, 0, 0, base, PAGE});
  check_known(host + 8, (Expected){0, CU_MEMORYTYPE_HOST, base, GIB, 0, 0, host, PAGE});
  check_range(base + 8, base, PAGE);
  check_range(host + 8, 0, PAGE);
  check_sharing(base, CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS, CUDA_ERROR_NOT_SUPPORTED);
  check_unknown(host + PAGE, base, GIB);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree(base + 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFreeAsync(base + 8, NULL));
}

Test(pointer, a_reused_address_has_a_new_buffer_id) {
  open_card();
  uint64_t ids[2] = {0};
  CUdeviceptr block = plain(64);
  OK(cuPointerGetAttribute(&ids[0], CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
  OK(cuMemFree(block));
  cr_assert_eq(plain(64), block);
  OK(cuPointerGetAttribute(&ids[1], CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
  cr_assert_neq(ids[0], ids[1]);
}
