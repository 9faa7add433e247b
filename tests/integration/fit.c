/* GPUSHIM_MODE=fit: pages move between the card and the host, and nothing else changes. */
#include "tests/support/harness/counters.h"
#include "tests/support/harness/movable.h"

#include <stdlib.h>
#include <string.h>

#define FIT "GPUSHIM_MODE=fit", "GPUSHIM_LIMIT=4G", "SIM_PARAMETERS=1", "SIM_EAGER=1"
#define WARNS .says = "the job needed"

static CUdeviceptr take_of_kind(size_t bytes) {
  const char *kind = getenv("KIND");
  if (!kind || !strcmp(kind, "plain")) return allocate(bytes);
  if (!strcmp(kind, "ordered")) return allocate_on(bytes, NULL);
  CUmemAllocationProp properties = device_pages();
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  OK(cuMemCreate(&handle, bytes, &properties, 0));
  /* Mappings that lie side by side would count as one block. */
  OK(cuMemAddressReserve(&address, bytes + 2 * MIB, 0, 0, 0));
  OK(cuMemMap(address, bytes, 0, handle, 0));
  OK(cuMemRelease(handle));
  OK(cuMemSetAccess(address, bytes,
                    &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                    1));
  return address;
}

#define EACH_KIND .each = {"KIND=plain", "KIND=ordered", "KIND=mapped"}

CASE(the_block_in_use_comes_to_the_card_with_its_contents, POOL, .env = {FIT}, WARNS, EACH_KIND) {
  const size_t bytes = 3 * GIB;
  CUdeviceptr blocks[4];
  start();
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = take_of_kind(bytes);
    OK(sim_paint(NULL, blocks[i], bytes, (uint8_t)i, i + 1));
    EQUAL(bytes_on_card(blocks[i], bytes), bytes);
  }
  for (size_t i = 0; i < COUNT(blocks); i++) {
    for (int pass = 0; pass < 8; pass++) OK(sim_check(NULL, blocks[i], bytes, (uint8_t)i, i + 1));
    EQUAL(bytes_on_card(blocks[i], bytes), bytes);
    AT_MOST(taken_from(0), 4 * GIB);
  }
  OK(cuCtxSynchronize());
}

CASE(pages_come_back_when_there_is_room, POOL, .env = {FIT}, WARNS) {
  start();
  CUdeviceptr kept = allocate(3 * GIB);
  OK(sim_paint(NULL, kept, 3 * GIB, 5, 1));
  CUdeviceptr passing = allocate(3 * GIB);
  OK(sim_paint(NULL, passing, 3 * GIB, 6, 2));
  AT_MOST(bytes_on_card(kept, 3 * GIB), GIB);
  OK(cuMemFree(passing));
  for (int pass = 0; pass < 4; pass++) OK(sim_check(NULL, kept, 3 * GIB, 5, 1));
  EQUAL(bytes_on_card(kept, 3 * GIB), 3 * GIB);
  EVENTUALLY(!counters().spilled);
}

CASE(a_kernel_that_waits_keeps_its_pages_and_others_run_in_place, POOL,
     .env = {FIT, "GPUSHIM_DRAIN_TIMEOUT=50ms"}, WARNS,
     .each = {"GPUSHIM_PAGING=auto", "GPUSHIM_PAGING=mapped"}) {
  start();
  CUstream side = new_stream();
  CUstream stream = new_stream();
  CUdeviceptr old = allocate(3 * GIB);
  OK(sim_paint(stream, old, 3 * GIB, 1, 1));
  OK(sim_parked(side, old, 3 * GIB, GATE));
  CUdeviceptr fresh = allocate(3 * GIB);
  OK(sim_paint(stream, fresh, 3 * GIB, 2, 2));
  expect_bytes(fresh, 3 * GIB, 2, stream);
  EQUAL(bytes_on_card(old, 3 * GIB), 3 * GIB);
  sim_open(GATE);
}

CASE(a_call_that_cannot_use_the_host_gets_room_on_the_card, POOL, .env = {FIT}, WARNS) {
  CUarray array = NULL;
  start();
  CUdeviceptr block = allocate(4 * GIB);
  OK(sim_paint(NULL, block, 4 * GIB, 3, 1));
  OK(cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){16 * KIB, 16 * KIB, CU_AD_FORMAT_FLOAT, 1}));
  AT_MOST(bytes_on_card(block, 4 * GIB), 3 * GIB);
  expect_bytes(block, 4 * GIB, 3, NULL);
  AT_LEAST(bytes_on_card(block, 4 * GIB), 3 * GIB - 256 * MIB);
}

CASE(moves_are_counted_and_said, POOL, .env = {FIT}, .says = "the job needed 6.0 GiB",
     .each = {"GPUSHIM_PAGING=auto", "GPUSHIM_PAGING=mapped"}) {
  start();
  OK(sim_paint(NULL, allocate(3 * GIB), 3 * GIB, 1, 1));
  EQUAL(counters().moved + counters().paused_ns, 0);
  CUdeviceptr fresh = allocate(3 * GIB);
  for (int pass = 0; pass < 8; pass++) OK(sim_paint(NULL, fresh, 3 * GIB, 2, 2));
  AT_LEAST(counters().moved, 2 * GIB);
  EQUAL(counters().paused_ns > 0, setting_is("GPUSHIM_PAGING", "mapped"));
  EVENTUALLY(counters().stalled_ns);
  EQUAL(logged("gpushim"), 0);
}

CASE(the_pages_of_one_tensor_are_not_each_a_rescue, POOL,
     .env = {"GPUSHIM_LIMIT=1G", "GPUSHIM_SPILL=4G", "KIND=mapped"}, WARNS) {
  start();
  for (int page = 0; page < 64; page++) take_of_kind(32 * MIB);
  AT_LEAST(counters().spilled, GIB);
  BETWEEN(counters().rescues, 1, 8);
}

CASE(a_handle_for_rdma_is_refused_with_one_line_that_says_why, POOL, .env = {FIT},
     .says = "no dma-buf handle for RDMA", .each = {"KIND=plain", "KIND=mapped"}) {
  const CUmemRangeHandleType type = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
  int descriptor = 0;
  start();
  OK(cuMemGetHandleForAddressRange(&descriptor, allocate(MIB), MIB, type, 0));
  CUdeviceptr block = take_of_kind(64 * MIB);
  for (int i = 0; i < 2; i++)
    REFUSED(cuMemGetHandleForAddressRange(&descriptor, block, 64 * MIB, type, 0), INVALID_VALUE);
  EQUAL(logged("no dma-buf handle for RDMA"), 1);
}
