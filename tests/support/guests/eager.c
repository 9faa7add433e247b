/* An extension that allocates while it is loaded, and so with the loader's lock held. */
#include <cuda.h>

CUresult eager_result;

__attribute__((constructor)) static void allocate(void) {
  CUdeviceptr block = 0;
  eager_result = cuMemAlloc(&block, (size_t)2 << 30);
}
