/* Stands for NCCL, cuFile and libfabric, which gpushim knows by their file names. A tail call would
 * hide the library. */
#include "tests/support/guests/vendor.h"

CUresult vendor_allocate(CUdeviceptr *block, size_t bytes) {
  volatile CUresult result = cuMemAlloc(block, bytes);
  return result;
}

CUresult vendor_launch(sim_work work) {
  void *parameters[] = {&work};
  return cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, 48 << 10, NULL, parameters, NULL);
}

CUresult vendor_register(CUdeviceptr address) {
  unsigned type = 0;
  return cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
}
