/* Copies and memsets. As on a card, the host waits only for a copy to or from pageable memory, and
 * for a synchronous copy that involves host memory. */
#include "tests/support/sim/driver.h"

size_t all_copiers;

static CUresult fill(FunctionId function, CUdeviceptr address, uint32_t pattern, size_t count,
                     size_t width, CUstream stream) {
  LOCK();
  TRY(admit(function));
  TRY(stream_usable(stream, &stream));
  if (!count) return CUDA_SUCCESS;
  REQUIRE(address % width == 0 && count <= SIZE_MAX / width);
  if (width == 1) pattern *= 0x01010101U;
  return submit(stream, &(Command){.kind = FILL,
                                   .work = {.address = address, .bytes = count * width},
                                   .pattern = pattern});
}

/* A bit for each card that has the address as its own; all of them for the host's memory. */
static uint32_t cards_at(CUdeviceptr address, bool *is_mapping) {
  const Region *region = tree_containing(regions, address);
  if (!region || (region->kind != MAPPING && region->kind != PLAIN)) return UINT32_MAX;
  *is_mapping |= region->kind == MAPPING;
  return region->kind == MAPPING ? region->readers : device_bit(region->device);
}

static bool can_copy(FunctionId function, CUdeviceptr to, CUdeviceptr from) {
  if (!config.no_peers || function == ID_cuMemcpyPeer || function == ID_cuMemcpyPeerAsync ||
      function == ID_cuMemcpy3DPeer)
    return true;
  bool has_mapping = false;
  uint32_t cards = cards_at(to, &has_mapping);
  return cards & cards_at(from, &has_mapping) || !has_mapping;
}

static CUresult copy(FunctionId function, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                     CUstream stream, bool synchronous) {
  LOCK();
  TRY(admit(function));
  TRY(stream_usable(stream, &stream));
  if (!bytes) return CUDA_SUCCESS;
  REQUIRE(can_copy(function, to, from));
  if (synchronous && stream->capture)
    return capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  TRY(submit(stream,
             &(Command){.kind = COPY, .work = {.address = to, .bytes = bytes}, .source = from}));
  if (stream->capture) return CUDA_SUCCESS;
  bool pageable = is_pageable(to) || is_pageable(from);
  bool on_device = is_device_address(to) && is_device_address(from);
  if (!pageable && (!synchronous || on_device)) return CUDA_SUCCESS;
  Queue *queue = stream->queue;
  queue->copiers += pageable;
  all_copiers += pageable;
  CUresult result = stream_finish(stream);
  queue->copiers -= pageable;
  all_copiers -= pageable;
  return result;
}

SIM_API CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(ID_cuMemsetD8, address, value, count, sizeof value, CU_STREAM_LEGACY);
}

SIM_API CUresult cuMemsetD8_v2_ptds(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(ID_cuMemsetD8, address, value, count, sizeof value, CU_STREAM_PER_THREAD);
}

SIM_API CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count,
                                 CUstream stream) {
  return fill(ID_cuMemsetD8Async, address, value, count, sizeof value, stream);
}

SIM_API CUresult cuMemsetD32_v2(CUdeviceptr address, unsigned value, size_t count) {
  return fill(ID_cuMemsetD32, address, value, count, sizeof value, CU_STREAM_LEGACY);
}

SIM_API CUresult cuMemsetD32_v2_ptds(CUdeviceptr address, unsigned value, size_t count) {
  return fill(ID_cuMemsetD32, address, value, count, sizeof value, CU_STREAM_PER_THREAD);
}

SIM_API CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count,
                                  CUstream stream) {
  return fill(ID_cuMemsetD32Async, address, value, count, sizeof value, stream);
}

SIM_API CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpy, to, from, bytes, CU_STREAM_LEGACY, true);
}

SIM_API CUresult cuMemcpy_ptds(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpy, to, from, bytes, CU_STREAM_PER_THREAD, true);
}

SIM_API CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(ID_cuMemcpyAsync, to, from, bytes, stream, false);
}

SIM_API CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
  return copy(ID_cuMemcpyHtoD, to, (uintptr_t)from, bytes, CU_STREAM_LEGACY, true);
}

SIM_API CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void *from, size_t bytes) {
  return copy(ID_cuMemcpyHtoD, to, (uintptr_t)from, bytes, CU_STREAM_PER_THREAD, true);
}

SIM_API CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes,
                                      CUstream stream) {
  return copy(ID_cuMemcpyHtoDAsync, to, (uintptr_t)from, bytes, stream, false);
}

SIM_API CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpyDtoH, (uintptr_t)to, from, bytes, CU_STREAM_LEGACY, true);
}

SIM_API CUresult cuMemcpyDtoH_v2_ptds(void *to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpyDtoH, (uintptr_t)to, from, bytes, CU_STREAM_PER_THREAD, true);
}

SIM_API CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(ID_cuMemcpyDtoHAsync, (uintptr_t)to, from, bytes, stream, false);
}

SIM_API CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpyDtoD, to, from, bytes, CU_STREAM_LEGACY, true);
}

SIM_API CUresult cuMemcpyDtoD_v2_ptds(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(ID_cuMemcpyDtoD, to, from, bytes, CU_STREAM_PER_THREAD, true);
}

SIM_API CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                      CUstream stream) {
  return copy(ID_cuMemcpyDtoDAsync, to, from, bytes, stream, false);
}

SIM_API CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                              CUcontext from_context, size_t bytes) {
  REQUIRE(to_context && from_context);
  return copy(ID_cuMemcpyPeer, to, from, bytes, CU_STREAM_LEGACY, true);
}

SIM_API CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                   CUcontext from_context, size_t bytes, CUstream stream) {
  REQUIRE(to_context && from_context);
  return copy(ID_cuMemcpyPeerAsync, to, from, bytes, stream, false);
}

/* These two take only device addresses and one slice, and count as a call for each row. */
#define COPY_ROWS(function, box)                                                                   \
  REQUIRE((box) && (box)->srcMemoryType == CU_MEMORYTYPE_DEVICE &&                                 \
          (box)->dstMemoryType == CU_MEMORYTYPE_DEVICE);                                           \
  for (size_t row = 0; row < (box)->Height; row++)                                                 \
  TRY(copy(function,                                                                               \
           (box)->dstDevice + ((box)->dstY + row) * (box)->dstPitch + (box)->dstXInBytes,          \
           (box)->srcDevice + ((box)->srcY + row) * (box)->srcPitch + (box)->srcXInBytes,          \
           (box)->WidthInBytes, CU_STREAM_LEGACY, true))

SIM_API CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D *rows) {
  COPY_ROWS(ID_cuMemcpy2D, rows);
  return CUDA_SUCCESS;
}

SIM_API CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *box) {
  REQUIRE(box && box->srcContext && box->dstContext && box->Depth == 1);
  COPY_ROWS(ID_cuMemcpy3DPeer, box);
  return CUDA_SUCCESS;
}
