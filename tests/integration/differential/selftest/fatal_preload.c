/* A preload that ends the program, or stalls it if FATAL_STALL is set, where it creates a second
 * context. That is in operation 2000. */
#include <cuda.h>
#include <signal.h>
#include <stdlib.h>

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                     CUdevice device) {
  (void)parameters;
#else
CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
#endif
  (void)flags;
  (void)device;
  *context = NULL;
  raise(getenv("FATAL_STALL") ? SIGSTOP : SIGKILL);
  return CUDA_ERROR_UNKNOWN;
}
