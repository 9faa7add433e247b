/* Every driver function that the library hooks or calls, once, by its versioned symbol.
 *
 * HOOK rows are exported and swapped into lookups; the body is hook_<symbol> in hooks/. CALL rows
 * are only called. Newer types appear as pointers to void, so that the library is the same
 * whichever headers built it. A driver may lack any row: see DRIVER_HAS. */
#pragma once

#include <cuda.h>

enum { OLDEST_DRIVER = 12000 };

/* cuda.h renames these to later versions, and the old ones are still in use. */
#undef cuCtxDestroy
#undef cuDeviceGetUuid
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuGetProcAddress
#undef cuGetProcAddress_v2
#undef cuGraphInstantiate
#undef cuStreamBatchMemOp
#undef cuStreamBeginCapture
#undef cuStreamDestroy
#undef cuStreamWaitValue32
#undef cuStreamWaitValue64

/* A stream function and its twin for programs whose null stream is the per-thread one. */
#define TWINS(HOOK, symbol, parameters) HOOK(symbol, parameters) HOOK(symbol##_ptsz, parameters)

#define GRID unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

// clang-format off
#define ENTRY_POINTS(HOOK, CALL) \
  /* hooks/lookup.c */ \
  HOOK(cuGetProcAddress, (const char *, void **, int, cuuint64_t)) \
  HOOK(cuGetProcAddress_v2, (const char *, void **, int, cuuint64_t, void *)) \
  /* hooks/allocate.c */ \
  HOOK(cuMemAlloc_v2, (CUdeviceptr *, size_t)) \
  HOOK(cuMemAllocPitch_v2, (CUdeviceptr *, size_t *, size_t, size_t, unsigned)) \
  HOOK(cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned)) \
  TWINS(HOOK, cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream)) \
  TWINS(HOOK, cuMemAllocFromPoolAsync, (CUdeviceptr *, size_t, CUmemoryPool, CUstream)) \
  /* hooks/free.c */ \
  HOOK(cuMemFree_v2, (CUdeviceptr)) \
  TWINS(HOOK, cuMemFreeAsync, (CUdeviceptr, CUstream)) \
  /* hooks/sizing.c */ \
  HOOK(cuMemGetInfo_v2, (size_t *, size_t *)) \
  HOOK(cuDeviceTotalMem_v2, (size_t *, CUdevice)) \
  /* hooks/pointers.c */ \
  HOOK(cuMemGetAddressRange_v2, (CUdeviceptr *, size_t *, CUdeviceptr)) \
  HOOK(cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr)) \
  HOOK(cuPointerGetAttributes, (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
  HOOK(cuPointerSetAttribute, (const void *, CUpointer_attribute, CUdeviceptr)) \
  HOOK(cuIpcGetMemHandle, (CUipcMemHandle *, CUdeviceptr)) \
  HOOK(cuMemGetHandleForAddressRange, (void *, CUdeviceptr, size_t, int, unsigned long long)) \
  /* hooks/pools.c */ \
  HOOK(cuMemPoolCreate, (CUmemoryPool *, const CUmemPoolProps *)) \
  HOOK(cuMemPoolDestroy, (CUmemoryPool)) \
  HOOK(cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *)) \
  HOOK(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void *)) \
  HOOK(cuMemPoolSetAccess, (CUmemoryPool, const CUmemAccessDesc *, size_t)) \
  HOOK(cuMemPoolTrimTo, (CUmemoryPool, size_t)) \
  HOOK(cuDeviceSetMemPool, (CUdevice, CUmemoryPool)) \
  HOOK(cuMemSetMemPool, (CUmemLocation *, CUmemAllocationType, CUmemoryPool)) \
  /* hooks/mappings.c */ \
  HOOK(cuMemCreate, (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
  HOOK(cuMemRelease, (CUmemGenericAllocationHandle)) \
  HOOK(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
  HOOK(cuMemUnmap, (CUdeviceptr, size_t)) \
  HOOK(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)) \
  HOOK(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *)) \
  /* hooks/arrays.c */ \
  HOOK(cuArrayCreate_v2, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *)) \
  HOOK(cuArray3DCreate_v2, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *)) \
  HOOK(cuMipmappedArrayCreate, (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)) \
  HOOK(cuArrayDestroy, (CUarray)) \
  HOOK(cuMipmappedArrayDestroy, (CUmipmappedArray)) \
  /* hooks/contexts.c */ \
  HOOK(cuCtxCreate_v2, (CUcontext *, unsigned, CUdevice)) \
  HOOK(cuCtxCreate_v3, (CUcontext *, void *, int, unsigned, CUdevice)) \
  HOOK(cuCtxCreate_v4, (CUcontext *, void *, unsigned, CUdevice)) \
  HOOK(cuGreenCtxCreate, (void *, void *, CUdevice, unsigned)) \
  HOOK(cuGreenCtxDestroy, (void *)) \
  HOOK(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice)) \
  HOOK(cuDevicePrimaryCtxRelease, (CUdevice)) \
  HOOK(cuDevicePrimaryCtxRelease_v2, (CUdevice)) \
  HOOK(cuDevicePrimaryCtxReset, (CUdevice)) \
  HOOK(cuDevicePrimaryCtxReset_v2, (CUdevice)) \
  HOOK(cuCtxDestroy, (CUcontext)) \
  HOOK(cuCtxDestroy_v2, (CUcontext)) \
  HOOK(cuCtxDetach, (CUcontext)) \
  HOOK(cuCtxEnablePeerAccess, (CUcontext, unsigned)) \
  /* hooks/streams.c */ \
  HOOK(cuStreamDestroy, (CUstream)) \
  HOOK(cuStreamDestroy_v2, (CUstream)) \
  TWINS(HOOK, cuStreamBeginCapture, (CUstream)) \
  TWINS(HOOK, cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode)) \
  TWINS(HOOK, cuStreamBeginCaptureToGraph, (CUstream, CUgraph, const void *, const void *, size_t, CUstreamCaptureMode)) \
  TWINS(HOOK, cuStreamEndCapture, (CUstream, CUgraph *)) \
  /* hooks/synchronize.c */ \
  HOOK(cuCtxSynchronize, (void)) \
  HOOK(cuCtxSynchronize_v2, (CUcontext)) \
  TWINS(HOOK, cuStreamSynchronize, (CUstream)) \
  HOOK(cuEventSynchronize, (CUevent)) \
  /* hooks/launches.c */ \
  TWINS(HOOK, cuLaunchKernel, (CUfunction, GRID, CUstream, void **, void **)) \
  TWINS(HOOK, cuLaunchCooperativeKernel, (CUfunction, GRID, CUstream, void **)) \
  TWINS(HOOK, cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **, void **)) \
  HOOK(cuLaunchCooperativeKernelMultiDevice, (void *, unsigned, unsigned)) \
  TWINS(HOOK, cuGraphLaunch, (CUgraphExec, CUstream)) \
  /* hooks/waits.c */ \
  TWINS(HOOK, cuLaunchHostFunc, (CUstream, CUhostFn, void *)) \
  TWINS(HOOK, cuStreamAddCallback, (CUstream, CUstreamCallback, void *, unsigned)) \
  TWINS(HOOK, cuStreamWaitEvent, (CUstream, CUevent, unsigned)) \
  TWINS(HOOK, cuStreamWaitValue32, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(HOOK, cuStreamWaitValue32_v2, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(HOOK, cuStreamWaitValue64, (CUstream, CUdeviceptr, cuuint64_t, unsigned)) \
  TWINS(HOOK, cuStreamWaitValue64_v2, (CUstream, CUdeviceptr, cuuint64_t, unsigned)) \
  TWINS(HOOK, cuStreamBatchMemOp, (CUstream, unsigned, void *, unsigned)) \
  TWINS(HOOK, cuStreamBatchMemOp_v2, (CUstream, unsigned, void *, unsigned)) \
  TWINS(HOOK, cuWaitExternalSemaphoresAsync, (const void *, const void *, unsigned, CUstream)) \
  HOOK(cuCtxWaitEvent, (CUcontext, CUevent)) \
  HOOK(cuGreenCtxWaitEvent, (void *, CUevent)) \
  /* hooks/consumers.c */ \
  HOOK(cuCtxSetLimit, (CUlimit, size_t)) \
  HOOK(cuStreamCreate, (CUstream *, unsigned)) \
  HOOK(cuStreamCreateWithPriority, (CUstream *, unsigned, int)) \
  HOOK(cuModuleLoad, (CUmodule *, const char *)) \
  HOOK(cuModuleLoadData, (CUmodule *, const void *)) \
  HOOK(cuModuleLoadDataEx, (CUmodule *, const void *, unsigned, void *, void **)) \
  HOOK(cuModuleLoadFatBinary, (CUmodule *, const void *)) \
  HOOK(cuModuleGetFunction, (CUfunction *, CUmodule, const char *)) \
  HOOK(cuModuleGetGlobal_v2, (CUdeviceptr *, size_t *, CUmodule, const char *)) \
  HOOK(cuLibraryLoadData, (CUlibrary *, const void *, void *, void **, unsigned, void *, void **, unsigned)) \
  HOOK(cuLibraryLoadFromFile, (CUlibrary *, const char *, void *, void **, unsigned, void *, void **, unsigned)) \
  HOOK(cuLibraryGetModule, (CUmodule *, CUlibrary)) \
  HOOK(cuLibraryGetKernel, (CUkernel *, CUlibrary, const char *)) \
  HOOK(cuLibraryGetGlobal, (CUdeviceptr *, size_t *, CUlibrary, const char *)) \
  HOOK(cuKernelGetFunction, (CUfunction *, CUkernel)) \
  HOOK(cuKernelGetAttribute, (int *, int, CUkernel, CUdevice)) \
  HOOK(cuKernelSetAttribute, (int, int, CUkernel, CUdevice)) \
  HOOK(cuFuncLoad, (CUfunction)) \
  HOOK(cuFuncGetAttribute, (int *, int, CUfunction)) \
  HOOK(cuFuncSetAttribute, (CUfunction, int, int)) \
  HOOK(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *, CUfunction, int, size_t, unsigned)) \
  HOOK(cuGraphInstantiate, (CUgraphExec *, CUgraph, void *, char *, size_t)) \
  HOOK(cuGraphInstantiate_v2, (CUgraphExec *, CUgraph, void *, char *, size_t)) \
  HOOK(cuGraphInstantiateWithFlags, (CUgraphExec *, CUgraph, unsigned long long)) \
  TWINS(HOOK, cuGraphInstantiateWithParams, (CUgraphExec *, CUgraph, void *)) \
  TWINS(HOOK, cuGraphUpload, (CUgraphExec, CUstream)) \
  HOOK(cuMemHostAlloc, (void **, size_t, unsigned)) \
  HOOK(cuMemAllocHost_v2, (void **, size_t)) \
  HOOK(cuMemHostRegister_v2, (void *, size_t, unsigned)) \
  HOOK(cuIpcOpenMemHandle_v2, (CUdeviceptr *, CUipcMemHandle, unsigned)) \
  \
  CALL(cuDriverGetVersion, (int *)) \
  CALL(cuDeviceGetCount, (int *)) \
  CALL(cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice)) \
  CALL(cuDeviceGetName, (char *, int, CUdevice)) \
  CALL(cuDeviceGetUuid_v2, (CUuuid *, CUdevice)) \
  CALL(cuDeviceGetDefaultMemPool, (CUmemoryPool *, CUdevice)) \
  CALL(cuDeviceGetMemPool, (CUmemoryPool *, CUdevice)) \
  CALL(cuDeviceGraphMemTrim, (CUdevice)) \
  CALL(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *)) \
  CALL(cuCtxGetCurrent, (CUcontext *)) \
  CALL(cuCtxSetCurrent, (CUcontext)) \
  CALL(cuCtxPushCurrent_v2, (CUcontext)) \
  CALL(cuCtxPopCurrent_v2, (CUcontext *)) \
  CALL(cuCtxGetId, (CUcontext, unsigned long long *)) \
  CALL(cuCtxGetDevice, (CUdevice *)) \
  CALL(cuCtxRecordEvent, (CUcontext, CUevent)) \
  CALL(cuStreamGetId, (CUstream, unsigned long long *)) \
  CALL(cuStreamGetCtx, (CUstream, CUcontext *)) \
  CALL(cuStreamGetGreenCtx, (CUstream, void **)) \
  CALL(cuStreamGetFlags, (CUstream, unsigned *)) \
  CALL(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *)) \
  CALL(cuStreamQuery, (CUstream)) \
  CALL(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)) \
  CALL(cuEventCreate, (CUevent *, unsigned)) \
  CALL(cuEventDestroy_v2, (CUevent)) \
  CALL(cuEventRecord, (CUevent, CUstream)) \
  CALL(cuEventQuery, (CUevent)) \
  CALL(cuMemAddressReserve, (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
  CALL(cuMemGetAllocationGranularity, (size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags)) \
  CALL(cuMemPoolGetAccess, (CUmemAccess_flags *, CUmemoryPool, CUmemLocation *)) \
  CALL(cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream))
// clang-format on
