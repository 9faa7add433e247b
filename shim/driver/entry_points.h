/* Every driver function that the library hooks or calls, once, by its versioned symbol.
 *
 * Hooks are exported and swapped into lookups. The list that a row is in says what its hook does,
 * and hooks/generated.c makes the body for all but WRITTEN_HOOKS. The GATE_ names below say how a
 * hook passes the gate (cuda/gate.h), and "the ladder" that it retries after out-of-memory.
 *
 * The types of a row's parameters say which memory the call uses: see cuda/paging/operands.h. Newer
 * types appear as those of layouts.h, as pointers to void or as int, so that the library is the
 * same whichever headers built it. A driver may lack any row: see DRIVER_HAS. */
#pragma once

#include "shim/driver/layouts.h"

#include <cuda.h>

/* CUDA versions, as cuDriverGetVersion gives them. The library is passive on a driver before
 * OLDEST_DRIVER, and the lists below were made for the functions up to NEWEST_DRIVER. */
enum { OLDEST_DRIVER = 12000, NEWEST_DRIVER = 13050 };

/* Values that the oldest headers lack. */
enum { LOCATION_LOCALITY_DOMAIN = 6 };

/* cuda.h renames these to later versions, and the old ones are still in use. */
#undef cuCtxDestroy
#undef cuDeviceGetUuid
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuEventDestroy
#undef cuEventElapsedTime
#undef cuGetProcAddress
#undef cuGetProcAddress_v2
#undef cuGraphAddNode
#undef cuGraphExecKernelNodeSetParams
#undef cuGraphExecUpdate
#undef cuGraphInstantiate
#undef cuIpcOpenMemHandle
#undef cuMemPrefetchAsync
#undef cuMemcpy3DBatchAsync
#undef cuMemcpyBatchAsync
#undef cuStreamBatchMemOp
#undef cuStreamBeginCapture
#undef cuStreamDestroy
#undef cuStreamWaitValue32
#undef cuStreamWaitValue64
#undef cuStreamWriteValue32
#undef cuStreamWriteValue64

/* A stream function and its twin for programs whose null stream is the per-thread one. */
#define TWINS(ROW, symbol, parameters) ROW(symbol, parameters) ROW(symbol##_ptsz, parameters)
#define SYNC_TWINS(ROW, symbol, parameters) ROW(symbol, parameters) ROW(symbol##_ptds, parameters)

#define GRID unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

// clang-format off
/* Hooks that decide something. The body is hook_<symbol>, in the file that is named. */
#define WRITTEN_HOOKS(ROW) \
  /* hooks/lookup.c */ \
  ROW(cuGetProcAddress, (const char *, void **, int, cuuint64_t)) \
  ROW(cuGetProcAddress_v2, (const char *, void **, int, cuuint64_t, void *)) \
  /* hooks/allocate.c */ \
  ROW(cuMemAlloc_v2, (CUdeviceptr *, size_t)) \
  ROW(cuMemAllocPitch_v2, (CUdeviceptr *, size_t *, size_t, size_t, unsigned)) \
  ROW(cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned)) \
  TWINS(ROW, cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream)) \
  TWINS(ROW, cuMemAllocFromPoolAsync, (CUdeviceptr *, size_t, CUmemoryPool, CUstream)) \
  /* hooks/free.c */ \
  ROW(cuMemFree_v2, (CUdeviceptr)) \
  TWINS(ROW, cuMemFreeAsync, (CUdeviceptr, CUstream)) \
  /* hooks/sizing.c */ \
  ROW(cuMemGetInfo_v2, (size_t *, size_t *)) \
  ROW(cuDeviceTotalMem_v2, (size_t *, CUdevice)) \
  /* hooks/pointers.c */ \
  ROW(cuMemGetAddressRange_v2, (CUdeviceptr *, size_t *, CUdeviceptr)) \
  ROW(cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr)) \
  ROW(cuPointerGetAttributes, (unsigned, CUpointer_attribute *, void **, CUdeviceptr)) \
  ROW(cuPointerSetAttribute, (const void *, CUpointer_attribute, CUdeviceptr)) \
  ROW(cuIpcGetMemHandle, (CUipcMemHandle *, CUdeviceptr)) \
  ROW(cuMemGetHandleForAddressRange, (void *, CUdeviceptr, size_t, int, unsigned long long)) \
  /* hooks/ipc.c */ \
  ROW(cuIpcOpenMemHandle, (CUdeviceptr *, CUipcMemHandle, unsigned)) \
  ROW(cuIpcOpenMemHandle_v2, (CUdeviceptr *, CUipcMemHandle, unsigned)) \
  ROW(cuIpcCloseMemHandle, (CUdeviceptr)) \
  /* hooks/bindings.c */ \
  ROW(cuMulticastBindAddr, (CUmemGenericAllocationHandle, size_t, CUdeviceptr, size_t, unsigned long long)) \
  ROW(cuMulticastBindAddr_v2, (CUmemGenericAllocationHandle, CUdevice, size_t, CUdeviceptr, size_t, unsigned long long)) \
  ROW(cuLogicalEndpointBindAddr, (cuuint32_t, CUdevice, cuuint64_t, void *, cuuint64_t, unsigned long long)) \
  ROW(cuMulticastUnbind, (CUmemGenericAllocationHandle, CUdevice, size_t, size_t)) \
  /* hooks/mempools.c */ \
  ROW(cuMemPoolCreate, (CUmemoryPool *, const CUmemPoolProps *)) \
  ROW(cuMemPoolDestroy, (CUmemoryPool)) \
  ROW(cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *)) \
  ROW(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void *)) \
  ROW(cuMemPoolSetAccess, (CUmemoryPool, const CUmemAccessDesc *, size_t)) \
  ROW(cuMemPoolTrimTo, (CUmemoryPool, size_t)) \
  ROW(cuDeviceSetMemPool, (CUdevice, CUmemoryPool)) \
  ROW(cuMemGetDefaultMemPool, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType)) \
  ROW(cuMemGetMemPool, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType)) \
  ROW(cuMemSetMemPool, (CUmemLocation *, CUmemAllocationType, CUmemoryPool)) \
  /* hooks/mappings.c */ \
  ROW(cuMemAddressReserve, (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
  ROW(cuMemCreate, (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
  ROW(cuMemRelease, (CUmemGenericAllocationHandle)) \
  ROW(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
  ROW(cuMemUnmap, (CUdeviceptr, size_t)) \
  ROW(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)) \
  ROW(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *)) \
  /* hooks/launches.c */ \
  TWINS(ROW, cuLaunchKernel, (CUfunction, GRID, CUstream, void **, void **)) \
  TWINS(ROW, cuLaunchCooperativeKernel, (CUfunction, GRID, CUstream, void **)) \
  TWINS(ROW, cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **, void **)) \
  ROW(cuLaunchCooperativeKernelMultiDevice, (CUDA_LAUNCH_PARAMS *, unsigned, unsigned)) \
  /* hooks/modules.c */ \
  VARIABLE_HOOKS(ROW) \
  ROW(cuModuleUnload, (CUmodule)) \
  ROW(cuLibraryUnload, (CUlibrary)) \
  /* hooks/graphs.c */ \
  INSTANTIATE_HOOKS(ROW) \
  ROW(cuGraphExecDestroy, (CUgraphExec)) \
  GRAPH_UPDATE_HOOKS(ROW) GRAPH_EDIT_HOOKS(ROW) ADD_NODE_HOOKS(ROW) \
  /* hooks/pinning.c */ \
  PINNING_HOOKS(ROW) \
  ROW(cuMemFreeHost, (void *)) \
  ROW(cuMemHostUnregister, (void *)) \
  /* hooks/handles.c */ \
  ROW(cuMemGetAllocationPropertiesFromHandle, (CUmemAllocationProp *, CUmemGenericAllocationHandle)) \
  ROW(cuMemExportToShareableHandle, (void *, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long)) \
  ROW(cuMemImportFromShareableHandle, (CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType)) \
  ROW(cuMulticastBindMem, (CUmemGenericAllocationHandle, size_t, CUmemGenericAllocationHandle, size_t, size_t, unsigned long long)) \
  ROW(cuMulticastBindMem_v2, (CUmemGenericAllocationHandle, CUdevice, size_t, CUmemGenericAllocationHandle, size_t, size_t, unsigned long long)) \
  ROW(cuLogicalEndpointBindMem, (cuuint32_t, CUdevice, cuuint64_t, CUmemGenericAllocationHandle, cuuint64_t, cuuint64_t, unsigned long long)) \
  /* hooks/arrays.c */ \
  ROW(cuArrayCreate_v2, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *)) \
  ROW(cuArray3DCreate_v2, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *)) \
  ROW(cuMipmappedArrayCreate, (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)) \
  ROW(cuArrayDestroy, (CUarray)) \
  ROW(cuMipmappedArrayDestroy, (CUmipmappedArray)) \
  /* hooks/contexts.c */ \
  ROW(cuCtxCreate_v2, (CUcontext *, unsigned, CUdevice)) \
  ROW(cuCtxCreate_v3, (CUcontext *, void *, int, unsigned, CUdevice)) \
  ROW(cuCtxCreate_v4, (CUcontext *, void *, unsigned, CUdevice)) \
  ROW(cuGreenCtxCreate, (void *, void *, CUdevice, unsigned)) \
  ROW(cuGreenCtxDestroy, (void *)) \
  ROW(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice)) \
  ROW(cuDevicePrimaryCtxRelease, (CUdevice)) \
  ROW(cuDevicePrimaryCtxRelease_v2, (CUdevice)) \
  ROW(cuDevicePrimaryCtxReset, (CUdevice)) \
  ROW(cuDevicePrimaryCtxReset_v2, (CUdevice)) \
  ROW(cuCtxDestroy, (CUcontext)) \
  ROW(cuCtxDestroy_v2, (CUcontext)) \
  ROW(cuCtxSetLimit, (CUlimit, size_t)) \
  ROW(cuCtxDetach, (CUcontext)) \
  ROW(cuCtxEnablePeerAccess, (CUcontext, unsigned)) \
  /* hooks/events.c */ \
  ROW(cuEventDestroy, (CUevent)) \
  ROW(cuEventDestroy_v2, (CUevent)) \
  TWINS(ROW, cuEventRecord, (CUevent, CUstream)) \
  TWINS(ROW, cuEventRecordWithFlags, (CUevent, CUstream, unsigned)) \
  TWINS(ROW, cuStreamWaitEvent, (CUstream, CUevent, unsigned)) \
  /* hooks/streams.c */ \
  ROW(cuStreamCreate, (CUstream *, unsigned)) \
  ROW(cuStreamCreateWithPriority, (CUstream *, unsigned, int)) \
  ROW(cuStreamDestroy, (CUstream)) \
  ROW(cuStreamDestroy_v2, (CUstream)) \
  TWINS(ROW, cuStreamBeginCapture, (CUstream)) \
  TWINS(ROW, cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode)) \
  TWINS(ROW, cuStreamBeginCaptureToGraph, (CUstream, CUgraph, const void *, const void *, size_t, CUstreamCaptureMode)) \
  TWINS(ROW, cuStreamBeginRecaptureToGraph, (CUstream, CUstreamCaptureMode, CUgraph, void *, void *)) \
  TWINS(ROW, cuStreamBeginCaptureToCig, (CUstream, void *)) \
  TWINS(ROW, cuStreamEndCapture, (CUstream, CUgraph *)) \
  TWINS(ROW, cuStreamEndCaptureToCig, (CUstream)) \
  /* hooks/synchronize.c */ \
  ROW(cuCtxSynchronize, (void)) \
  ROW(cuCtxSynchronize_v2, (CUcontext)) \
  TWINS(ROW, cuStreamSynchronize, (CUstream)) \
  ROW(cuEventSynchronize, (CUevent))

/* The ladder, and a look at whether the variable is managed. */
#define VARIABLE_HOOKS(ROW) \
  ROW(cuLibraryGetManaged, (CUdeviceptr *, size_t *, CUlibrary, const char *)) \
  ROW(cuModuleGetGlobal_v2, (CUdeviceptr *, size_t *, CUmodule, const char *))

/* The ladder, if the card is nearly full, and a record of the pinned memory. */
#define PINNING_HOOKS(ROW) \
  ROW(cuMemHostAlloc, (void **, size_t, unsigned)) \
  ROW(cuMemAllocHost_v2, (void **, size_t)) \
  ROW(cuMemHostRegister_v2, (void *, size_t, unsigned))

/* GATE_RESOLVES, the ladder, and a record of what the nodes use. */
#define INSTANTIATE_HOOKS(ROW) \
  ROW(cuGraphInstantiate, (CUgraphExec *, CUgraph, void *, char *, size_t)) \
  ROW(cuGraphInstantiate_v2, (CUgraphExec *, CUgraph, void *, char *, size_t)) \
  ROW(cuGraphInstantiateWithFlags, (CUgraphExec *, CUgraph, unsigned long long)) \
  TWINS(ROW, cuGraphInstantiateWithParams, (CUgraphExec *, CUgraph, CUDA_GRAPH_INSTANTIATE_PARAMS *))

/* These give an executable graph new nodes, and hooks/graphs.c makes their bodies. */
#define GRAPH_UPDATE_HOOKS(ROW) \
  ROW(cuGraphExecUpdate, (CUgraphExec, CUgraph, CUgraphNode *, void *)) \
  ROW(cuGraphExecUpdate_v2, (CUgraphExec, CUgraph, void *))

/* These change one node of an executable graph, and hooks/graphs.c makes their bodies. */
#define GRAPH_EDIT_HOOKS(ROW) \
  ROW(cuGraphExecMemcpyNodeSetParams, (CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D *, CUcontext)) \
  ROW(cuGraphExecMemsetNodeSetParams, (CUgraphExec, CUgraphNode, const CUDA_MEMSET_NODE_PARAMS *, CUcontext)) \
  ROW(cuGraphExecBatchMemOpNodeSetParams, (CUgraphExec, CUgraphNode, const CUDA_BATCH_MEM_OP_NODE_PARAMS *)) \
  ROW(cuGraphExecChildGraphNodeSetParams, (CUgraphExec, CUgraphNode, CUgraph)) \
  ROW(cuGraphExecNodeSetParams, (CUgraphExec, CUgraphNode, struct node_parameters *)) \
  ROW(cuGraphExecKernelNodeSetParams, (CUgraphExec, CUgraphNode, const struct kernel_node_v1 *)) \
  ROW(cuGraphExecKernelNodeSetParams_v2, (CUgraphExec, CUgraphNode, const struct kernel_node *))

/* These can add a conditional node. */
#define ADD_NODE_HOOKS(ROW) \
  ROW(cuGraphAddNode, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, struct node_parameters *)) \
  ROW(cuGraphAddNode_v2, (CUgraphNode *, CUgraph, const CUgraphNode *, const void *, size_t, struct node_parameters *)) \
  ROW(cuGraphAddNode_v3, (CUgraphNode *, CUgraph, const CUgraphNode *, const void *, size_t, struct node_parameters *))

/* GATE_QUEUES, and the ladder: a launch can run out of memory for its stack or its code. */
#define GRAPH_LAUNCH_HOOKS(ROW) \
  TWINS(ROW, cuGraphLaunch, (CUgraphExec, CUstream)) \
  TWINS(ROW, cuGraphUpload, (CUgraphExec, CUstream))

/* GATE_QUEUES and the ladder, for launches whose arguments cannot be read: each is a blind spot. */
#define OLD_LAUNCH_HOOKS(ROW) \
  ROW(cuLaunch, (CUfunction)) \
  ROW(cuLaunchGrid, (CUfunction, int, int)) \
  ROW(cuLaunchGridAsync, (CUfunction, int, int, CUstream))

/* GATE_QUEUES, for a linear copy. A call that names no stream is on the null one. */
#define COPY_HOOKS(ROW) \
  SYNC_TWINS(ROW, cuMemcpy, (CUdeviceptr, CUdeviceptr, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyPeer, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyHtoD_v2, (CUdeviceptr, const void *, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyDtoH_v2, (void *, CUdeviceptr, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyDtoD_v2, (CUdeviceptr, CUdeviceptr, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyDtoA_v2, (CUarray, size_t, CUdeviceptr, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyAtoD_v2, (CUdeviceptr, CUarray, size_t, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyHtoA_v2, (CUarray, size_t, const void *, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyAtoH_v2, (void *, CUarray, size_t, size_t)) \
  SYNC_TWINS(ROW, cuMemcpyAtoA_v2, (CUarray, size_t, CUarray, size_t, size_t)) \
  TWINS(ROW, cuMemcpyAsync, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyPeerAsync, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyHtoAAsync_v2, (CUarray, size_t, const void *, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyAtoHAsync_v2, (void *, CUarray, size_t, size_t, CUstream)) \
  TWINS(ROW, cuMemcpyWithAttributesAsync, (CUdeviceptr, CUdeviceptr, size_t, void *, CUstream))

/* GATE_QUEUES, for a memset. */
#define FILL_HOOKS(ROW) \
  SYNC_TWINS(ROW, cuMemsetD8_v2, (CUdeviceptr, unsigned char, size_t)) \
  SYNC_TWINS(ROW, cuMemsetD16_v2, (CUdeviceptr, unsigned short, size_t)) \
  SYNC_TWINS(ROW, cuMemsetD32_v2, (CUdeviceptr, unsigned, size_t)) \
  SYNC_TWINS(ROW, cuMemsetD2D8_v2, (CUdeviceptr, size_t, unsigned char, size_t, size_t)) \
  SYNC_TWINS(ROW, cuMemsetD2D16_v2, (CUdeviceptr, size_t, unsigned short, size_t, size_t)) \
  SYNC_TWINS(ROW, cuMemsetD2D32_v2, (CUdeviceptr, size_t, unsigned, size_t, size_t)) \
  TWINS(ROW, cuMemsetD8Async, (CUdeviceptr, unsigned char, size_t, CUstream)) \
  TWINS(ROW, cuMemsetD16Async, (CUdeviceptr, unsigned short, size_t, CUstream)) \
  TWINS(ROW, cuMemsetD32Async, (CUdeviceptr, unsigned, size_t, CUstream)) \
  TWINS(ROW, cuMemsetD2D8Async, (CUdeviceptr, size_t, unsigned char, size_t, size_t, CUstream)) \
  TWINS(ROW, cuMemsetD2D16Async, (CUdeviceptr, size_t, unsigned short, size_t, size_t, CUstream)) \
  TWINS(ROW, cuMemsetD2D32Async, (CUdeviceptr, size_t, unsigned, size_t, size_t, CUstream))

/* GATE_QUEUES, for a call that writes a value which may be a pointer. */
#define STORE_HOOKS(ROW) \
  TWINS(ROW, cuStreamWriteValue64, (CUstream, CUdeviceptr, cuuint64_t, unsigned)) \
  TWINS(ROW, cuStreamWriteValue64_v2, (CUstream, CUdeviceptr, cuuint64_t, unsigned))

/* GATE_QUEUES, for any other work. */
#define QUEUE_HOOKS(ROW) \
  SYNC_TWINS(ROW, cuMemcpy2D_v2, (const CUDA_MEMCPY2D *)) \
  SYNC_TWINS(ROW, cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D *)) \
  SYNC_TWINS(ROW, cuMemcpy3D_v2, (const CUDA_MEMCPY3D *)) \
  SYNC_TWINS(ROW, cuMemcpy3DPeer, (const CUDA_MEMCPY3D_PEER *)) \
  TWINS(ROW, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *, CUstream)) \
  TWINS(ROW, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *, CUstream)) \
  TWINS(ROW, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *, CUstream)) \
  TWINS(ROW, cuMemcpyBatchAsync, (CUdeviceptr *, CUdeviceptr *, size_t *, size_t, void *, size_t *, size_t, size_t *, CUstream)) \
  TWINS(ROW, cuMemcpyBatchAsync_v2, (CUdeviceptr *, CUdeviceptr *, size_t *, size_t, void *, size_t *, size_t, CUstream)) \
  TWINS(ROW, cuMemcpy3DBatchAsync, (size_t, struct box_copy *, size_t *, unsigned long long, CUstream)) \
  TWINS(ROW, cuMemcpy3DBatchAsync_v2, (size_t, struct box_copy *, unsigned long long, CUstream)) \
  TWINS(ROW, cuMemcpy3DWithAttributesAsync, (struct box_copy *, unsigned long long, CUstream)) \
  TWINS(ROW, cuFabricCpyBatchAsync, (size_t, struct fabric_copy *, unsigned long long, CUstream)) \
  TWINS(ROW, cuMemBatchDecompressAsync, (struct decompression *, size_t, unsigned, size_t *, CUstream)) \
  TWINS(ROW, cuMemPrefetchAsync, (CUdeviceptr, size_t, CUdevice, CUstream)) \
  TWINS(ROW, cuMemPrefetchAsync_v2, (CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream)) \
  TWINS(ROW, cuMemPrefetchBatchAsync, (CUdeviceptr *, size_t *, size_t, void *, size_t *, size_t, unsigned long long, CUstream)) \
  TWINS(ROW, cuMemDiscardBatchAsync, (CUdeviceptr *, size_t *, size_t, unsigned long long, CUstream)) \
  TWINS(ROW, cuMemDiscardAndPrefetchBatchAsync, (CUdeviceptr *, size_t *, size_t, void *, size_t *, size_t, unsigned long long, CUstream)) \
  TWINS(ROW, cuStreamAttachMemAsync, (CUstream, CUdeviceptr, size_t, unsigned)) \
  TWINS(ROW, cuMemMapArrayAsync, (void *, unsigned, CUstream)) \
  TWINS(ROW, cuStreamWriteValue32, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(ROW, cuStreamWriteValue32_v2, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(ROW, cuSignalExternalSemaphoresAsync, (const void *, const void *, unsigned, CUstream)) \
  TWINS(ROW, cuGraphicsUnmapResources, (unsigned, void *, CUstream))

/* GATE_STALLS, for work that can make a stream wait for the host or for something external. */
#define STALL_HOOKS(ROW) \
  TWINS(ROW, cuLaunchHostFunc, (CUstream, CUhostFn, void *)) \
  TWINS(ROW, cuLaunchHostFunc_v2, (CUstream, CUhostFn, void *, unsigned)) \
  TWINS(ROW, cuStreamAddCallback, (CUstream, CUstreamCallback, void *, unsigned)) \
  TWINS(ROW, cuStreamWaitValue32, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(ROW, cuStreamWaitValue32_v2, (CUstream, CUdeviceptr, cuuint32_t, unsigned)) \
  TWINS(ROW, cuStreamWaitValue64, (CUstream, CUdeviceptr, cuuint64_t, unsigned)) \
  TWINS(ROW, cuStreamWaitValue64_v2, (CUstream, CUdeviceptr, cuuint64_t, unsigned)) \
  TWINS(ROW, cuStreamBatchMemOp, (CUstream, unsigned, CUstreamBatchMemOpParams *, unsigned)) \
  TWINS(ROW, cuStreamBatchMemOp_v2, (CUstream, unsigned, CUstreamBatchMemOpParams *, unsigned)) \
  TWINS(ROW, cuWaitExternalSemaphoresAsync, (const void *, const void *, unsigned, CUstream)) \
  TWINS(ROW, cuGraphicsMapResources, (unsigned, void *, CUstream))

/* GATE_QUEUES_ALL, for calls on a whole context. */
#define QUEUE_ALL_HOOKS(ROW) \
  ROW(cuCtxWaitEvent, (CUcontext, CUevent)) \
  ROW(cuGreenCtxWaitEvent, (void *, CUevent)) \
  ROW(cuCtxRecordEvent, (CUcontext, CUevent)) \
  ROW(cuGreenCtxRecordEvent, (void *, CUevent))

/* GATE_RESOLVES, for memory that kernels will read without naming it. */
#define TEXTURE_HOOKS(ROW) \
  ROW(cuTexObjectCreate, (void *, const CUDA_RESOURCE_DESC *, const void *, const void *)) \
  ROW(cuTexRefSetAddress_v2, (size_t *, CUtexref, CUdeviceptr, size_t)) \
  ROW(cuTexRefSetAddress2D_v2, (CUtexref, const void *, CUdeviceptr, size_t)) \
  ROW(cuTexRefSetAddress2D_v3, (CUtexref, const void *, CUdeviceptr, size_t))

/* GATE_RESOLVES. */
#define RESOLVE_HOOKS(ROW) \
  ROW(cuMemGetAccess, (unsigned long long *, const void *, CUdeviceptr)) \
  ROW(cuMemGetLocationInfo, (CUdeviceptr, size_t, size_t, size_t, void *)) \
  TWINS(ROW, cuStreamSetAttribute, (CUstream, CUstreamAttrID, const CUlaunchAttributeValue *)) \
  ROW(cuTensorMapEncodeTiled, (void *, int, cuuint32_t, void *, const cuuint64_t *, const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, int, int, int, int)) \
  ROW(cuTensorMapEncodeIm2col, (void *, int, cuuint32_t, void *, const cuuint64_t *, const cuuint64_t *, const int *, const int *, cuuint32_t, cuuint32_t, const cuuint32_t *, int, int, int, int)) \
  ROW(cuTensorMapEncodeIm2colWide, (void *, int, cuuint32_t, void *, const cuuint64_t *, const cuuint64_t *, int, int, cuuint32_t, cuuint32_t, const cuuint32_t *, int, int, int, int, int)) \
  ROW(cuTensorMapReplaceAddress, (void *, void *)) \
  ROW(cuTensorMapSetAllocationClass, (void *, int, void *)) \
  ROW(cuGraphAddMemcpyNode, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_MEMCPY3D *, CUcontext)) \
  ROW(cuGraphAddMemsetNode, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_MEMSET_NODE_PARAMS *, CUcontext)) \
  ROW(cuGraphAddBatchMemOpNode, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const CUDA_BATCH_MEM_OP_NODE_PARAMS *)) \
  ROW(cuGraphAddChildGraphNode, (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraph)) \
  ROW(cuGraphClone, (void *, CUgraph)) \
  ROW(cuGraphMemcpyNodeSetParams, (CUgraphNode, const CUDA_MEMCPY3D *)) \
  ROW(cuGraphMemsetNodeSetParams, (CUgraphNode, const CUDA_MEMSET_NODE_PARAMS *)) \
  ROW(cuGraphBatchMemOpNodeSetParams, (CUgraphNode, const CUDA_BATCH_MEM_OP_NODE_PARAMS *)) \
  ROW(cuGraphKernelNodeSetAttribute, (CUgraphNode, CUkernelNodeAttrID, const CUlaunchAttributeValue *)) \
  ROW(cuGraphNodeSetParams, (CUgraphNode, struct node_parameters *)) \
  ROW(cuGraphNodeSetParams_v2, (CUgraphNode, struct node_parameters *))

/* The ladder: the driver takes device memory for itself, and cannot take it from us. With lazy
 * loading, any call that needs a kernel may load its code. */
#define RESCUE_HOOKS(ROW) \
  ROW(cuModuleLoad, (CUmodule *, const char *)) \
  ROW(cuModuleLoadData, (CUmodule *, const void *)) \
  ROW(cuModuleLoadDataEx, (CUmodule *, const void *, unsigned, void *, void **)) \
  ROW(cuModuleLoadFatBinary, (CUmodule *, const void *)) \
  ROW(cuModuleGetFunction, (CUfunction *, CUmodule, const char *)) \
  ROW(cuLibraryLoadData, (CUlibrary *, const void *, void *, void **, unsigned, void *, void **, unsigned)) \
  ROW(cuLibraryLoadFromFile, (CUlibrary *, const char *, void *, void **, unsigned, void *, void **, unsigned)) \
  ROW(cuLibraryGetModule, (CUmodule *, CUlibrary)) \
  ROW(cuLibraryGetKernel, (CUkernel *, CUlibrary, const char *)) \
  ROW(cuLibraryGetGlobal, (CUdeviceptr *, size_t *, CUlibrary, const char *)) \
  ROW(cuLibraryGetUnifiedFunction, (void **, CUlibrary, const char *)) \
  ROW(cuKernelGetFunction, (CUfunction *, CUkernel)) \
  ROW(cuFuncLoad, (CUfunction)) \
  ROW(cuFuncGetAttribute, (int *, int, CUfunction)) \
  ROW(cuFuncSetAttribute, (CUfunction, int, int)) \
  ROW(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *, CUfunction, int, size_t, unsigned)) \
  ROW(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, CUfunction, int, size_t)) \
  ROW(cuOccupancyMaxPotentialBlockSize, (int *, int *, CUfunction, CUoccupancyB2DSize, size_t, int)) \
  ROW(cuOccupancyMaxPotentialBlockSizeWithFlags, (int *, int *, CUfunction, CUoccupancyB2DSize, size_t, int, unsigned)) \
  ROW(cuOccupancyAvailableDynamicSMemPerBlock, (size_t *, CUfunction, int, int)) \
  ROW(cuOccupancyMaxPotentialClusterSize, (int *, CUfunction, const CUlaunchConfig *)) \
  ROW(cuOccupancyMaxActiveClusters, (int *, CUfunction, const CUlaunchConfig *)) \
  ROW(cuGreenCtxStreamCreate, (CUstream *, void *, unsigned, int))

/* The ladder, on the device that the last parameter names. */
#define DEVICE_RESCUE_HOOKS(ROW) \
  ROW(cuKernelGetAttribute, (int *, int, CUkernel, CUdevice)) \
  ROW(cuKernelSetAttribute, (int, int, CUkernel, CUdevice))

/* Only the result matters: a program may first see a kernel's fault here. */
#define POLL_HOOKS(ROW) \
  TWINS(ROW, cuStreamQuery, (CUstream)) \
  ROW(cuEventQuery, (CUevent))

/* Not hooked. */
#define ONLY_CALLED(ROW) \
  ROW(cuDriverGetVersion, (int *)) \
  ROW(cuDeviceGetCount, (int *)) \
  ROW(cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice)) \
  ROW(cuDeviceGetName, (char *, int, CUdevice)) \
  ROW(cuDeviceGetUuid_v2, (CUuuid *, CUdevice)) \
  ROW(cuDeviceGetDefaultMemPool, (CUmemoryPool *, CUdevice)) \
  ROW(cuDeviceGetMemPool, (CUmemoryPool *, CUdevice)) \
  ROW(cuDeviceGraphMemTrim, (CUdevice)) \
  ROW(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *)) \
  ROW(cuCtxGetCurrent, (CUcontext *)) \
  ROW(cuCtxSetCurrent, (CUcontext)) \
  ROW(cuCtxPushCurrent_v2, (CUcontext)) \
  ROW(cuCtxPopCurrent_v2, (CUcontext *)) \
  ROW(cuCtxGetId, (CUcontext, unsigned long long *)) \
  ROW(cuCtxGetLimit, (size_t *, CUlimit)) \
  ROW(cuCtxGetDevice, (CUdevice *)) \
  ROW(cuStreamGetId, (CUstream, unsigned long long *)) \
  ROW(cuStreamGetCtx, (CUstream, CUcontext *)) \
  ROW(cuStreamGetGreenCtx, (CUstream, void **)) \
  ROW(cuStreamGetFlags, (CUstream, unsigned *)) \
  ROW(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *)) \
  ROW(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)) \
  ROW(cuEventCreate, (CUevent *, unsigned)) \
  ROW(cuEventElapsedTime, (float *, CUevent, CUevent)) \
  ROW(cuCtxGetStreamPriorityRange, (int *, int *)) \
  ROW(cuMemHostGetDevicePointer_v2, (CUdeviceptr *, void *, unsigned)) \
  ROW(cuMemAddressFree, (CUdeviceptr, size_t)) \
  ROW(cuFuncGetParamInfo, (CUfunction, size_t, size_t *, size_t *)) \
  ROW(cuKernelGetParamInfo, (CUkernel, size_t, size_t *, size_t *)) \
  ROW(cuGraphGetNodes, (CUgraph, CUgraphNode *, size_t *)) \
  ROW(cuGraphNodeGetType, (CUgraphNode, CUgraphNodeType *)) \
  ROW(cuGraphNodeGetParams, (CUgraphNode, struct node_parameters *)) \
  ROW(cuGraphKernelNodeGetParams_v2, (CUgraphNode, struct kernel_node *)) \
  ROW(cuGraphKernelNodeGetAttribute, (CUgraphNode, int, void *)) \
  ROW(cuGraphMemcpyNodeGetParams, (CUgraphNode, CUDA_MEMCPY3D *)) \
  ROW(cuGraphMemsetNodeGetParams, (CUgraphNode, CUDA_MEMSET_NODE_PARAMS *)) \
  ROW(cuGraphBatchMemOpNodeGetParams, (CUgraphNode, CUDA_BATCH_MEM_OP_NODE_PARAMS *)) \
  ROW(cuGraphChildGraphNodeGetGraph, (CUgraphNode, CUgraph *)) \
  ROW(cuMemGetAllocationGranularity, (size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags)) \
  ROW(cuLogicalEndpointUnbind, (cuuint32_t, CUdevice, cuuint64_t, cuuint64_t)) \
  ROW(cuMemPoolGetAccess, (CUmemAccess_flags *, CUmemoryPool, CUmemLocation *))

#define STREAM_HOOKS(ROW) \
  GRAPH_LAUNCH_HOOKS(ROW) OLD_LAUNCH_HOOKS(ROW) COPY_HOOKS(ROW) FILL_HOOKS(ROW) STORE_HOOKS(ROW) \
  QUEUE_HOOKS(ROW) STALL_HOOKS(ROW)

#define GENERATED_HOOKS(ROW) \
  STREAM_HOOKS(ROW) QUEUE_ALL_HOOKS(ROW) TEXTURE_HOOKS(ROW) RESOLVE_HOOKS(ROW) RESCUE_HOOKS(ROW) \
  DEVICE_RESCUE_HOOKS(ROW) POLL_HOOKS(ROW)

#define ENTRY_POINTS(HOOK, CALL) WRITTEN_HOOKS(HOOK) GENERATED_HOOKS(HOOK) ONLY_CALLED(CALL)
// clang-format on
