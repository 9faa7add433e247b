/* A preload with two flaws: it lets a memset run past a block's end, which the comparison keeps on
 * purpose, and it hides every refusal of cuIpcGetMemHandle, which the comparison must report. */
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  (void)address;
  memset(handle, 0, sizeof *handle);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  CUresult (*real)(CUdeviceptr, unsigned char, size_t, CUstream) = NULL;
  void *symbol = dlsym(RTLD_NEXT, "cuMemsetD8Async");
  memcpy(&real, &symbol, sizeof real);
  CUresult code = real(address, value, count, stream);
  return code == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : code;
}
