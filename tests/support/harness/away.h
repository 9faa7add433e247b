/* Blocks whose pages GPUSHIM_MODE=fit has unmapped. The driver aborts or refuses if a call uses one
 * that gpushim has not brought back. */
#pragma once

#include "tests/support/harness/program.h"

#define PAGING "GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=256M", "SIM_PARAMETERS=1", "SIM_EAGER=1"
#define BLOCK (64 * MIB)
#define CROWD_BLOCK (128 * MIB)
enum { MARK = 7 };

/* As a matrix product does, so that the block is worth having on the card. */
static inline void reread(CUdeviceptr block, size_t bytes) {
  sim_work work = {.action = SIM_PAINT, .address = block, .bytes = bytes, .value = 1};
  void *parameters[] = {&work};
  OK(cuLaunchKernel(sim_function(), 1024, 1, 1, 256, 1, 1, 48 * KIB, NULL, parameters, NULL));
}

/* Uses as much other memory as the limit allows. */
static inline void crowd_once(void) {
  static CUdeviceptr others[2];
  for (size_t i = 0; i < COUNT(others); i++) {
    if (!others[i]) others[i] = allocate(CROWD_BLOCK);
    reread(others[i], CROWD_BLOCK);
  }
  OK(cuCtxSynchronize());
}

static inline bool is_on_card(CUdeviceptr address) {
  return sim_is_mapped(address) && !sim_is_on_host(address);
}

static inline size_t bytes_away(CUdeviceptr block) {
  size_t bytes = 0;
  for (size_t at = 0; at < BLOCK; at += SLOT_BYTES)
    bytes += sim_is_mapped(block + at) ? 0 : SLOT_BYTES;
  return bytes;
}

static inline void send_away(CUdeviceptr block) {
  EVENTUALLY((crowd_once(), !sim_is_mapped(block)));
}

static inline CUdeviceptr marked_block(void) {
  CUdeviceptr block = allocate(BLOCK);
  OK(sim_paint(NULL, block, BLOCK, MARK, 0));
  OK(cuCtxSynchronize());
  return block;
}

static inline CUdeviceptr block_away(void) {
  CUdeviceptr block = marked_block();
  send_away(block);
  return block;
}

/* What a kernel does to check a marked block, after loading this many pointers. */
static inline sim_work checking(CUdeviceptr address, uint64_t hops) {
  return (sim_work){
      .action = SIM_CHECK, .address = address, .bytes = BLOCK, .value = MARK, .hops = hops};
}

static inline void expect_stays_mapped(CUdeviceptr block) {
  for (int round = 0; round < 8; round++) {
    EQUAL(bytes_away(block), 0);
    crowd_once();
  }
}

static inline uint64_t *pinned_words(size_t bytes) {
  void *start = NULL;
  OK(cuMemHostAlloc(&start, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  uint64_t *words = start;
  for (size_t i = 0; i < bytes / sizeof *words; i++) words[i] = 0;
  return words;
}
