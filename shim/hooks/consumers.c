/* Calls in which the driver takes device memory for itself, and cannot take it from us. With lazy
 * loading, any call that needs a kernel may load its code. */
#include "shim/hooks/hook.h"
#include "shim/rescue/rescue.h"

CUresult hook_cuCtxSetLimit(CUlimit limit, size_t value) {
  RETURN_WITH_RESCUE(cuCtxSetLimit, IN_CONTEXT, limit, value);
}

CUresult hook_cuStreamCreate(CUstream *stream, unsigned flags) {
  if (!(flags & CU_STREAM_NON_BLOCKING)) note_blocking_stream();
  RETURN_WITH_RESCUE(cuStreamCreate, IN_CONTEXT, stream, flags);
}

CUresult hook_cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  if (!(flags & CU_STREAM_NON_BLOCKING)) note_blocking_stream();
  RETURN_WITH_RESCUE(cuStreamCreateWithPriority, IN_CONTEXT, stream, flags, priority);
}

CUresult hook_cuModuleLoad(CUmodule *module, const char *path) {
  RETURN_WITH_RESCUE(cuModuleLoad, IN_CONTEXT, module, path);
}

CUresult hook_cuModuleLoadData(CUmodule *module, const void *image) {
  RETURN_WITH_RESCUE(cuModuleLoadData, IN_CONTEXT, module, image);
}

CUresult hook_cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, void *keys,
                                 void **values) {
  RETURN_WITH_RESCUE(cuModuleLoadDataEx, IN_CONTEXT, module, image, count, keys, values);
}

CUresult hook_cuModuleLoadFatBinary(CUmodule *module, const void *image) {
  RETURN_WITH_RESCUE(cuModuleLoadFatBinary, IN_CONTEXT, module, image);
}

CUresult hook_cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  RETURN_WITH_RESCUE(cuModuleGetFunction, IN_CONTEXT, function, module, name);
}

CUresult hook_cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                                   const char *name) {
  RETURN_WITH_RESCUE(cuModuleGetGlobal_v2, IN_CONTEXT, address, bytes, module, name);
}

CUresult hook_cuLibraryLoadData(CUlibrary *library, const void *image, void *jit_options,
                                void **jit_values, unsigned jit_count, void *library_options,
                                void **library_values, unsigned library_count) {
  RETURN_WITH_RESCUE(cuLibraryLoadData, IN_CONTEXT, library, image, jit_options, jit_values,
                     jit_count, library_options, library_values, library_count);
}

CUresult hook_cuLibraryLoadFromFile(CUlibrary *library, const char *path, void *jit_options,
                                    void **jit_values, unsigned jit_count, void *library_options,
                                    void **library_values, unsigned library_count) {
  RETURN_WITH_RESCUE(cuLibraryLoadFromFile, IN_CONTEXT, library, path, jit_options, jit_values,
                     jit_count, library_options, library_values, library_count);
}

CUresult hook_cuLibraryGetModule(CUmodule *module, CUlibrary library) {
  RETURN_WITH_RESCUE(cuLibraryGetModule, IN_CONTEXT, module, library);
}

CUresult hook_cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  RETURN_WITH_RESCUE(cuLibraryGetKernel, IN_CONTEXT, kernel, library, name);
}

CUresult hook_cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library,
                                 const char *name) {
  RETURN_WITH_RESCUE(cuLibraryGetGlobal, IN_CONTEXT, address, bytes, library, name);
}

CUresult hook_cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  RETURN_WITH_RESCUE(cuKernelGetFunction, IN_CONTEXT, function, kernel);
}

CUresult hook_cuKernelGetAttribute(int *value, int attribute, CUkernel kernel, CUdevice ordinal) {
  RETURN_WITH_RESCUE(cuKernelGetAttribute, ON_DEVICE(ordinal), value, attribute, kernel, ordinal);
}

CUresult hook_cuKernelSetAttribute(int attribute, int value, CUkernel kernel, CUdevice ordinal) {
  RETURN_WITH_RESCUE(cuKernelSetAttribute, ON_DEVICE(ordinal), attribute, value, kernel, ordinal);
}

CUresult hook_cuFuncLoad(CUfunction function) {
  RETURN_WITH_RESCUE(cuFuncLoad, IN_CONTEXT, function);
}

CUresult hook_cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
  RETURN_WITH_RESCUE(cuFuncGetAttribute, IN_CONTEXT, value, attribute, function);
}

CUresult hook_cuFuncSetAttribute(CUfunction function, int attribute, int value) {
  RETURN_WITH_RESCUE(cuFuncSetAttribute, IN_CONTEXT, function, attribute, value);
}

CUresult hook_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function,
                                                                   int block_size,
                                                                   size_t shared_bytes,
                                                                   unsigned flags) {
  RETURN_WITH_RESCUE(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, IN_CONTEXT, blocks,
                     function, block_size, shared_bytes, flags);
}

CUresult hook_cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, void *node, char *log,
                                 size_t log_bytes) {
  RETURN_WITH_RESCUE(cuGraphInstantiate, IN_CONTEXT, executable, graph, node, log, log_bytes);
}

CUresult hook_cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, void *node, char *log,
                                    size_t log_bytes) {
  RETURN_WITH_RESCUE(cuGraphInstantiate_v2, IN_CONTEXT, executable, graph, node, log, log_bytes);
}

CUresult hook_cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                          unsigned long long flags) {
  RETURN_WITH_RESCUE(cuGraphInstantiateWithFlags, IN_CONTEXT, executable, graph, flags);
}

CUresult hook_cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                           void *parameters) {
  RETURN_WITH_RESCUE(cuGraphInstantiateWithParams, IN_CONTEXT, executable, graph, parameters);
}

CUresult hook_cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph,
                                                void *parameters) {
  RETURN_WITH_RESCUE(cuGraphInstantiateWithParams_ptsz, IN_CONTEXT, executable, graph, parameters);
}

CUresult hook_cuGraphUpload(CUgraphExec graph, CUstream stream) {
  RETURN_WITH_RESCUE(cuGraphUpload, ON_STREAM(stream), graph, stream);
}

CUresult hook_cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
  RETURN_WITH_RESCUE(cuGraphUpload_ptsz, ON_STREAM(stream), graph, stream);
}

CUresult hook_cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  RETURN_WITH_RESCUE(cuIpcOpenMemHandle_v2, IN_CONTEXT, address, handle, flags);
}

/* Pinned memory needs page tables on the card. */
CUresult hook_cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  RETURN_WITH_RESCUE(cuMemHostAlloc, FOR_HOST, address, bytes, flags);
}

CUresult hook_cuMemAllocHost_v2(void **address, size_t bytes) {
  RETURN_WITH_RESCUE(cuMemAllocHost_v2, FOR_HOST, address, bytes);
}

CUresult hook_cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) {
  RETURN_WITH_RESCUE(cuMemHostRegister_v2, FOR_HOST, address, bytes, flags);
}
