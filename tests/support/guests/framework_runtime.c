/* The CUDA runtime under the mock frameworks of tests/unit/flush/fakes.py. Its file is named
 * like NVIDIA's, so that a call is put down to the library above it. */
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

static struct {
  CUdeviceptr address;
  uint64_t bytes;
} blocks[64];
static size_t count;

static CUmemGenericAllocationHandle pages[64];
static size_t page_count;

bool hook_entered(void) {
  CUcontext context = NULL;
  return cuCtxGetCurrent(&context) == CUDA_SUCCESS && context;
}

static bool enter(void) {
  CUcontext context = NULL;
  return hook_entered() ||
         (cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS &&
          cuCtxSetCurrent(context) == CUDA_SUCCESS);
}

int hook_allocate(const void *next, uint64_t bytes) {
  (void)next;
  if (!enter() || count == sizeof blocks / sizeof *blocks ||
      cuMemAlloc(&blocks[count].address, bytes) != CUDA_SUCCESS)
    return 0;
  blocks[count++].bytes = bytes;
  return 1;
}

/* In MiB. */
int hook_free_memory(const void *next, uint64_t device) {
  (void)next;
  CUcontext context = NULL;
  size_t free_bytes = 0, total = 0;
  if (!enter() || cuDevicePrimaryCtxRetain(&context, (CUdevice)device) != CUDA_SUCCESS ||
      cuCtxSetCurrent(context) != CUDA_SUCCESS || cuMemGetInfo(&free_bytes, &total) != CUDA_SUCCESS)
    return -1;
  return (int)(free_bytes >> 20);
}

/* Frees the oldest block of this size. */
void hook_free(uint64_t bytes) {
  for (size_t i = 0; bytes && i < count; i++) {
    if (blocks[i].bytes != bytes) continue;
    blocks[i].bytes = 0;
    (void)cuMemFree(blocks[i].address);
    return;
  }
}

static bool map_pages(size_t first, uint64_t page) {
  CUdeviceptr address = 0;
  CUresult result = cuMemAddressReserve(&address, (page_count - first) * page, 0, 0, 0);
  for (size_t i = first; i < page_count && result == CUDA_SUCCESS; i++)
    result = cuMemMap(address + (i - first) * page, page, 0, pages[i], 0);
  return result == CUDA_SUCCESS;
}

/* Like an expandable segment: takes the bytes in pages of 1 GiB, all or none. */
int hook_grow(const void *next, uint64_t bytes) {
  (void)next;
  const uint64_t page = UINT64_C(1) << 30;
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  size_t first = page_count;
  size_t end = first + bytes / page;
  if (!enter() || end > sizeof pages / sizeof *pages) return 0;
  while (page_count < end && cuMemCreate(&pages[page_count], page, &properties, 0) == CUDA_SUCCESS)
    page_count++;
  if (page_count == end) return map_pages(first, page);
  while (page_count > first) (void)cuMemRelease(pages[--page_count]);
  return 0;
}
