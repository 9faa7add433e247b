#include "tests/support/guests/guests.h"

#include <dlfcn.h>

CUresult plugin_allocate_and_free(void) {
  CUcontext context = NULL;
  CUdeviceptr block = 0;
  CUresult result = cuInit(0);
  if (!result) result = cuDevicePrimaryCtxRetain(&context, 0);
  if (!result) result = cuCtxSetCurrent(context);
  if (!result) result = cuMemAlloc(&block, 4096);
  return result ? result : cuMemFree(block);
}

void *plugin_look_up(void *handle, const char *name) {
  /* A tail call would make glibc search the caller's scope. */
  void *volatile address = dlsym(handle, name);
  return address;
}
