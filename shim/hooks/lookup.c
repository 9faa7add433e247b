/* The driver's own resolver. Its answer is swapped by address, which gets every version and twin
 * right, and leaves a version that we do not know alone. */
#include "shim/hooks/hook.h"
#include "shim/hooks/swap.h"

CUresult hook_cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
  CUresult result = driver()->cuGetProcAddress(name, address, version, flags);
  if (result == CUDA_SUCCESS && address)
    *address = hook_swap(*address, __builtin_return_address(0));
  return result;
}

CUresult hook_cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                                  void *status) {
  CUresult result = driver()->cuGetProcAddress_v2(name, address, version, flags, status);
  if (result == CUDA_SUCCESS && address)
    *address = hook_swap(*address, __builtin_return_address(0));
  return result;
}
