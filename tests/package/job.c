/* A user's program, built outside the project: allocates 64 MiB, and frees it. */
#include <cuda.h>
#include <stdio.h>

int main(void) {
  CUdevice device = 0;
  CUcontext context = NULL;
  CUdeviceptr block = 0;
  CUresult result = cuInit(0);
  if (!result) result = cuDeviceGet(&device, 0);
  if (!result) result = cuDevicePrimaryCtxRetain(&context, device);
  if (!result) result = cuCtxSetCurrent(context);
  if (!result) result = cuMemAlloc(&block, 64 << 20);
  if (!result) result = cuMemFree(block);
  printf("result %d\n", (int)result);
  return result != CUDA_SUCCESS;
}
