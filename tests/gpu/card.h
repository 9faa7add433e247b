// Filling the card, for cases that run alone.
#pragma once

#include "tests/gpu/kernels.h"

#include <vector>

enum class Store { plain, ordered };
using Blocks = std::vector<void *>;

inline const char *name_of(Store store) {
  return store == Store::plain ? "cudaMalloc" : "cudaMallocAsync";
}

// Null when the card is full. Any other error fails the case.
inline void *try_allocate(Store store, size_t bytes, cudaStream_t stream) {
  void *block = nullptr;
  NOTE(name_of(store));
  cudaError_t code =
      store == Store::plain ? cudaMalloc(&block, bytes) : cudaMallocAsync(&block, bytes, stream);
  if (code == cudaSuccess) return block;
  check_code(code, cudaErrorMemoryAllocation);
  return nullptr;
}

// 0 when the card is full. Any other error fails the case.
inline CUmemGenericAllocationHandle try_create_pages(size_t bytes) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle pages = 0;
  CUresult code = cuMemCreate(&pages, bytes, &properties, 0);
  if (code == CUDA_ERROR_OUT_OF_MEMORY) return 0;
  OK(code);
  return pages;
}

inline Blocks fill_card(Store store, size_t bytes, cudaStream_t stream) {
  Blocks blocks;
  while (void *block = try_allocate(store, bytes, stream)) blocks.push_back(block);
  return blocks;
}

inline void free_all(Store store, const Blocks &blocks, cudaStream_t stream) {
  for (void *block : blocks)
    OK(store == Store::plain ? cudaFree(block) : cudaFreeAsync(block, stream));
}
