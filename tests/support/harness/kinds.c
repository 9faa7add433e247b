#include "tests/support/harness/kinds.h"

enum { ROW_BYTES = 64 * 1024 };

static bool kind_is(const char *name) { return setting_is("KIND", name); }

/* Null if the kind has no pool of its own. */
static CUmemoryPool pool_of_kind(void) {
  static CUmemoryPool pool;
  if (pool) return pool;
  if (kind_is("pooled")) pool = new_pool(CU_MEM_HANDLE_TYPE_NONE, 0);
  if (kind_is("capped")) pool = new_pool(CU_MEM_HANDLE_TYPE_NONE, CARD);
  if (kind_is("shareable")) pool = new_pool(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  return pool;
}

static CUresult take_pages(struct piece *piece) {
  CUmemAllocationProp properties = device_pages();
  CUresult result = cuMemCreate(&piece->pages, piece->bytes, &properties, 0);
  if (result != CUDA_SUCCESS || kind_is("pages")) return result;
  OK(cuMemAddressReserve(&piece->address, piece->bytes, 0, 0, 0));
  OK(cuMemMap(piece->address, piece->bytes, 0, piece->pages, 0));
  return cuMemRelease(piece->pages);
}

CUresult piece_take(struct piece *piece, size_t bytes) {
  *piece = (struct piece){.bytes = bytes};
  size_t pitch = 0;
  size_t rows = bytes / ROW_BYTES;
  CUDA_ARRAY_DESCRIPTOR flat = {ROW_BYTES / 16, rows, CU_AD_FORMAT_FLOAT, 4};
  CUDA_ARRAY3D_DESCRIPTOR volume = {ROW_BYTES / 32, rows, 8, CU_AD_FORMAT_HALF, 2, 0};
  if (kind_is("pitched")) return cuMemAllocPitch(&piece->address, &pitch, ROW_BYTES - 4, rows, 4);
  if (kind_is("ordered")) return cuMemAllocAsync(&piece->address, bytes, NULL);
  if (pool_of_kind()) return cuMemAllocFromPoolAsync(&piece->address, bytes, pool_of_kind(), NULL);
  if (kind_is("pages") || kind_is("mapped")) return take_pages(piece);
  if (kind_is("array")) return cuArrayCreate(&piece->array, &flat);
  if (kind_is("volume")) return cuArray3DCreate(&piece->array, &volume);
  if (kind_is("mipmap")) return cuMipmappedArrayCreate(&piece->mipmap, &volume, 1);
  return cuMemAlloc(&piece->address, bytes);
}

void piece_give(const struct piece *piece) {
  if (piece->array)
    OK(cuArrayDestroy(piece->array));
  else if (piece->mipmap)
    OK(cuMipmappedArrayDestroy(piece->mipmap));
  else if (kind_is("pages"))
    OK(cuMemRelease(piece->pages));
  else if (kind_is("mapped"))
    OK(cuMemUnmap(piece->address, piece->bytes));
  else if (kind_is("ordered") || pool_of_kind())
    OK(cuMemFreeAsync(piece->address, NULL));
  else
    OK(cuMemFree(piece->address));
}
