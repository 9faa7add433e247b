/* The three kinds of memory that GPUSHIM_MODE=fit moves, behind one pair of calls. */
#pragma once

#include "tests/support/harness/program.h"

#define FITTING "GPUSHIM_MODE=fit", "SIM_PARAMETERS=1"

enum movable_kind { MOVABLE_PLAIN, MOVABLE_ORDERED, MOVABLE_MAPPED, MOVABLE_KINDS };

struct movable {
  CUdeviceptr address; /* 0 if there is none */
  size_t bytes;
  enum movable_kind kind;
  CUmemGenericAllocationHandle handle;
};

static inline void movable_map(struct movable *block) {
  CUmemAccessDesc access = {device_pages().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  OK(cuMemAddressReserve(&block->address, block->bytes, 0, 0, 0));
  OK(cuMemMap(block->address, block->bytes, 0, block->handle, 0));
  OK(cuMemSetAccess(block->address, block->bytes, &access, 1));
}

static inline void movable_unmap(const struct movable *block, CUstream stream) {
  OK(cuStreamSynchronize(stream));
  OK(cuMemUnmap(block->address, block->bytes));
  OK(cuMemAddressFree(block->address, block->bytes));
}

/* A mapped block is rounded up to whole pages. */
static inline struct movable movable_take(enum movable_kind kind, size_t bytes, CUstream stream) {
  struct movable block = {.bytes = bytes, .kind = kind};
  if (kind != MOVABLE_MAPPED) {
    block.address = allocate_at(HERE, kind == MOVABLE_ORDERED, bytes, stream);
    return block;
  }
  CUmemAllocationProp properties = device_pages();
  block.bytes = (bytes + 2 * MIB - 1) & ~(2 * MIB - 1);
  OK(cuMemCreate(&block.handle, block.bytes, &properties, 0));
  movable_map(&block);
  return block;
}

/* All work on the block must be on `stream`. */
static inline void movable_give(struct movable *block, CUstream stream) {
  if (block->kind == MOVABLE_PLAIN) OK(cuMemFree(block->address));
  if (block->kind == MOVABLE_ORDERED) OK(cuMemFreeAsync(block->address, stream));
  if (block->kind == MOVABLE_MAPPED) {
    movable_unmap(block, stream);
    OK(cuMemRelease(block->handle));
  }
  block->address = 0;
}

static inline size_t bytes_on_card(CUdeviceptr block, size_t bytes) {
  size_t on_card = 0;
  for (size_t at = 0; at < bytes; at += 2 * MIB)
    on_card += sim_is_mapped(block + at) && !sim_is_on_host(block + at) ? 2 * MIB : 0;
  return on_card;
}
