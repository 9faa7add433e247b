/* A mock of libcudart and NVML, as far as PyTorch's allocator calls them on one card. The
 * loader names any function that is missing when it is first called. */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

thread_local cudaError_t last_error;

/* The codes that matter here have the same numbers in both interfaces. */
cudaError_t noted(CUresult result) {
  if (result != CUDA_SUCCESS) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

CUresult enter() {
  static CUcontext primary = [] {
    CUcontext context = nullptr;
    if (cuInit(0) == CUDA_SUCCESS) cuDevicePrimaryCtxRetain(&context, 0);
    return context;
  }();
  return cuCtxSetCurrent(primary);
}

void not_simulated() {
  std::fputs("PyTorch called a function that the simulated driver lacks\n", stderr);
  std::abort();
}

} // namespace

#define IN_CONTEXT(call) noted(enter() == CUDA_SUCCESS ? (call) : CUDA_ERROR_INVALID_CONTEXT)

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char *cudaGetErrorString(cudaError_t error) {
  const char *text = "unknown";
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}

const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaDriverGetVersion(int *version) { return noted(cuDriverGetVersion(version)); }
cudaError_t cudaGetDeviceCount(int *count) { return IN_CONTEXT(cuDeviceGetCount(count)); }
cudaError_t cudaGetDevice(int *device) { return IN_CONTEXT(cuCtxGetDevice(device)); }
cudaError_t cudaDeviceSynchronize() { return IN_CONTEXT(cuCtxSynchronize()); }

cudaError_t cudaSetDevice(int device) {
  return IN_CONTEXT(device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
  *properties = {};
  properties->major = 9;
  return IN_CONTEXT(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaGetDeviceProperties_v2(cudaDeviceProp *properties, int device) { /* CUDA 12's */
  return cudaGetDeviceProperties(properties, device);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = *greatest = 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return IN_CONTEXT(cuMemGetInfo(free, total));
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
  return IN_CONTEXT(cuMemAlloc(reinterpret_cast<CUdeviceptr *>(address), bytes));
}

cudaError_t cudaFree(void *address) {
  return IN_CONTEXT(address ? cuMemFree(reinterpret_cast<CUdeviceptr>(address)) : CUDA_SUCCESS);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address) {
  return IN_CONTEXT(cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle *>(handle),
                                      reinterpret_cast<CUdeviceptr>(address)));
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t given, unsigned flags) {
  CUipcMemHandle handle;
  std::memcpy(&handle, &given, sizeof handle);
  return IN_CONTEXT(cuIpcOpenMemHandle(reinterpret_cast<CUdeviceptr *>(address), handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *address) {
  return IN_CONTEXT(cuIpcCloseMemHandle(reinterpret_cast<CUdeviceptr>(address)));
}

cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t stream) {
  return IN_CONTEXT(cuMemAllocAsync(reinterpret_cast<CUdeviceptr *>(address), bytes, stream));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
  return IN_CONTEXT(cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(address), stream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
  return IN_CONTEXT(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
  return IN_CONTEXT(
      cuMemPoolSetAttribute(pool, static_cast<CUmemPool_attribute>(attribute), value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) {
  return IN_CONTEXT(cuMemPoolTrimTo(pool, bytes));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
  return IN_CONTEXT(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return IN_CONTEXT(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  return IN_CONTEXT(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus *>(status)));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  return noted(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode *>(mode)));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *status) {
  auto *found = reinterpret_cast<CUdriverProcAddressQueryResult *>(status);
  CUresult result = cuGetProcAddress(name, function, static_cast<int>(version), flags, found);
  if (result == CUDA_SUCCESS && *function) return cudaSuccess;
  if (!std::strncmp(name, "cuLogs", 6)) return cudaSuccess; /* optional, but called if found */
  /* PyTorch insists on finding many functions that it does not call here. */
  *function = reinterpret_cast<void *>(not_simulated);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

/* For the text of an out-of-memory error, which lists no processes here. */

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *, void **) { return 0; }

int nvmlDeviceGetComputeRunningProcesses(void *, unsigned *count, void *) {
  *count = 0;
  return 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType() { return 3; } /* not supported */
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return 3; }
int nvmlDeviceGetGpuFabricInfoV() { return 3; }

int nvmlSystemGetCudaDriverVersion_v2(int *version) { return cuDriverGetVersion(version); }
}
