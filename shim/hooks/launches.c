/* A launch can run out of memory, for its stack or its code. It may also never end, so the fences
 * of earlier frees go ahead of it. */
#include "shim/cuda/stream.h"
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

CUresult hook_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream, void **parameters,
                             void **extra) {
  devices_seal(stream);
  RETURN_WITH_RESCUE(cuLaunchKernel, ON_STREAM(stream), function, grid_x, grid_y, grid_z, block_x,
                     block_y, block_z, shared_bytes, stream, parameters, extra);
}

CUresult hook_cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y,
                                  unsigned grid_z, unsigned block_x, unsigned block_y,
                                  unsigned block_z, unsigned shared_bytes, CUstream stream,
                                  void **parameters, void **extra) {
  devices_seal(or_per_thread(stream));
  RETURN_WITH_RESCUE(cuLaunchKernel_ptsz, ON_STREAM(stream), function, grid_x, grid_y, grid_z,
                     block_x, block_y, block_z, shared_bytes, stream, parameters, extra);
}

CUresult hook_cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                        unsigned grid_z, unsigned block_x, unsigned block_y,
                                        unsigned block_z, unsigned shared_bytes, CUstream stream,
                                        void **parameters) {
  devices_seal(stream);
  RETURN_WITH_RESCUE(cuLaunchCooperativeKernel, ON_STREAM(stream), function, grid_x, grid_y, grid_z,
                     block_x, block_y, block_z, shared_bytes, stream, parameters);
}

CUresult hook_cuLaunchCooperativeKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y,
                                             unsigned grid_z, unsigned block_x, unsigned block_y,
                                             unsigned block_z, unsigned shared_bytes,
                                             CUstream stream, void **parameters) {
  devices_seal(or_per_thread(stream));
  RETURN_WITH_RESCUE(cuLaunchCooperativeKernel_ptsz, ON_STREAM(stream), function, grid_x, grid_y,
                     grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters);
}

CUresult hook_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                               void **extra) {
  CUstream stream = config ? config->hStream : NULL;
  devices_seal(stream);
  RETURN_WITH_RESCUE(cuLaunchKernelEx, ON_STREAM(stream), config, function, parameters, extra);
}

CUresult hook_cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction function,
                                    void **parameters, void **extra) {
  CUstream stream = config ? config->hStream : NULL;
  devices_seal(or_per_thread(stream));
  RETURN_WITH_RESCUE(cuLaunchKernelEx_ptsz, ON_STREAM(stream), config, function, parameters, extra);
}

/* Not retried: some of the kernels may have started. */
CUresult hook_cuLaunchCooperativeKernelMultiDevice(void *launches, unsigned count, unsigned flags) {
  devices_seal_all();
  return driver()->cuLaunchCooperativeKernelMultiDevice(launches, count, flags);
}

CUresult hook_cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  devices_seal(stream);
  RETURN_WITH_RESCUE(cuGraphLaunch, ON_STREAM(stream), graph, stream);
}

CUresult hook_cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
  devices_seal(or_per_thread(stream));
  RETURN_WITH_RESCUE(cuGraphLaunch_ptsz, ON_STREAM(stream), graph, stream);
}
