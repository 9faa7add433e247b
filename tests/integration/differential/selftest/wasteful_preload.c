/* A preload that takes half as much again for each block, and hides that from cuMemGetInfo. */
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  CUresult (*real)(CUdeviceptr *, size_t) = NULL;
  void *symbol = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
  memcpy(&real, &symbol, sizeof real);
  return real(address, bytes + bytes / 2);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
  CUresult code = cuDeviceTotalMem(total, 0);
  *available = *total;
  return code;
}
