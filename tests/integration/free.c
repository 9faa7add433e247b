/* What cuMemFree waits for, by default and under GPUSHIM_FREE=async. */
#include "tests/support/harness/program.h"

#include <stdatomic.h>
#include <stdlib.h>

CASE(a_free_waits_for_every_stream, ALWAYS & ~ASYNC, .each = {"SIZE=small", "SIZE=large"}) {
  start();
  for (int round = 0; round < 2; round++) {
    CUdeviceptr block = allocate(setting_is("SIZE", "small") ? 16 : 4 * MIB);
    CUstream destroyed = new_stream();
    OK(sim_timed(new_stream(), 0, 0, 20));
    OK(sim_kernel(CU_STREAM_PER_THREAD, 0, 0));
    OK(sim_timed(destroyed, 0, 0, 30));
    OK(cuStreamDestroy(destroyed));
    OK(cuMemFree(block));
    EQUAL(sim_pending_all(), 0);
  }
}

static void raise_flag(void *flag) { atomic_store((atomic_bool *)flag, true); }

CASE(a_free_finishes_host_functions_and_pinned_copies, ALWAYS & ~ASYNC) {
  atomic_bool called = false;
  void *pinned = NULL;
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate(MIB);
  OK(cuMemAllocHost(&pinned, 16));
  OK(sim_paint(stream, block, MIB, 42, 0));
  OK(cuMemcpyDtoHAsync(pinned, block, 16, stream));
  OK(cuLaunchHostFunc(stream, raise_flag, &called));
  OK(cuMemFree(block));
  EXPECT(called);
  EQUAL(((uint8_t *)pinned)[15], 42);
}

CASE(a_free_reports_an_earlier_fault, ALWAYS & ~ASYNC) {
  start();
  CUdeviceptr block = allocate(MIB);
  OK(sim_fault(new_stream()));
  REFUSED(cuMemFree(block), ILLEGAL_ADDRESS);
}

CASE(a_plain_free_of_a_stream_ordered_block_does_not_wait, ALWAYS) {
  start();
  CUstream stream = new_stream();
  CUdeviceptr block = allocate_on(MIB, stream);
  OK(cuStreamSynchronize(stream));
  OK(sim_parked(new_stream(), 0, 0, GATE));
  OK(cuMemFree(block));
  EQUAL(sim_pending_all(), 1);
}

/* Frees a plain block while work is parked on `stream`, which uses it and `other`. */
static CUdeviceptr postpone_a_wait(CUstream stream, CUdeviceptr other) {
  CUdeviceptr block = allocate(4 * MIB);
  OK(sim_parked(stream, other, other ? MIB : 0, GATE));
  use(block, 4 * MIB, stream);
  if (!running(ASYNC)) sim_open(GATE);
  OK(cuMemFree(block));
  return block;
}

CASE(an_async_free_returns_at_once_and_keeps_the_block, ASYNC, .env = {"GPUSHIM_IDLE=never"}) {
  start();
  CUdeviceptr pending = postpone_a_wait(new_stream(), 0);
  EQUAL(sim_pending_all(), 3);
  EXPECT(allocate(4 * MIB) != pending);
  sim_open(GATE);
  sim_retire_all();
  EQUAL(allocate(4 * MIB), pending);
}

CASE(an_async_free_keeps_order_on_the_device, ALWAYS) {
  start();
  CUstream writer = new_stream();
  CUstream reader = new_stream();
  CUdeviceptr result = allocate(MIB);
  OK(sim_timed(writer, 0, 0, 30));
  OK(sim_paint(writer, result, MIB, 9, 0));
  OK(cuMemFree(allocate(MIB)));
  CUstream later = new_stream();
  OK(sim_check(later, result, MIB, 9, 0));
  expect_bytes(result, MIB, 9, reader);
  OK(cuStreamSynchronize(later));
}

CASE(pending_blocks_do_not_pile_up, ASYNC, .talks = true) {
  start();
  CUstream streams[] = {new_stream(), new_stream()};
  OK(sim_parked(streams[0], 0, 0, GATE));
  for (size_t i = 0; i < 400; i++) {
    CUdeviceptr block = allocate(64 * MIB);
    use(block, 64 * MIB, streams[i % 2]);
    OK(cuMemFree(block));
    AT_MOST(taken_from(0), CARD / 4);
  }
  sim_open(GATE);
  OK(cuCtxSynchronize());
}

CASE(a_request_drains_async_frees, ASYNC, .env = {"SIM_EAGER=1"}, .talks = true, BOTH_STORES) {
  CUdeviceptr blocks[30];
  start();
  CUstream stream = new_stream();
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = allocate(512 * MIB);
  OK(sim_timed(stream, 0, 0, 200));
  for (size_t i = 0; i < COUNT(blocks); i++) use(blocks[i], 512 * MIB, stream);
  for (size_t i = 0; i < COUNT(blocks); i++) OK(cuMemFree(blocks[i]));
  use(take(12 * GIB, NULL), 12 * GIB, NULL);
  OK(cuCtxSynchronize());
}

CASE(without_context_events_a_free_waits, ASYNC, .talks = true,
     .each = {"SIM_DRIVER_VERSION=12000", "SIM_DRIVER_VERSION=12040"}) {
  start();
  CUdeviceptr block = allocate(MIB);
  OK(sim_timed(new_stream(), block, MIB, 30));
  OK(cuMemFree(block));
  EQUAL(sim_pending_all(), 0);
}

CASE(an_unmap_finishes_the_postponed_wait, ALWAYS, .env = {"SIM_EAGER=1"}) {
  CUdeviceptr range = 0;
  CUmemGenericAllocationHandle page = 0;
  CUmemAllocationProp properties = device_pages();
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  start();
  OK(cuMemAddressReserve(&range, 2 * MIB, 0, 0, 0));
  OK(cuMemCreate(&page, 2 * MIB, &properties, 0));
  OK(cuMemMap(range, 2 * MIB, 0, page, 0));
  OK(cuMemSetAccess(range, 2 * MIB, &access, 1));
  postpone_a_wait(new_stream(), range);
  OK(sim_parked(new_stream(), 0, 0, OTHER_GATE)); /* a wait for the context would never end */
  open_when_awaited(GATE);
  OK(cuMemUnmap(range, 2 * MIB));
  EQUAL(sim_pending_all(), 1);
}

CASE(a_free_that_does_not_wait_finishes_the_postponed_wait, ALWAYS, .env = {"SIM_EAGER=1"},
     .each = {"POOL=default", "POOL=shareable"}) {
  start();
  CUstream stream = new_stream();
  if (setting_is("POOL", "shareable"))
    OK(cuDeviceSetMemPool(0, new_pool(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0)));
  CUdeviceptr ordered = allocate_on(MIB, stream);
  postpone_a_wait(stream, ordered);
  OK(sim_parked(new_stream(), 0, 0, OTHER_GATE));
  open_when_awaited(GATE);
  OK(cuMemFree(ordered));
  EQUAL(sim_pending(stream), 0);
}

static void expect_no_work(void) { EQUAL(sim_pending_all(), 0); }

CASE(exit_finishes_the_postponed_wait, ALWAYS, .env = {"SIM_EAGER=1"}) {
  EXPECT(atexit(expect_no_work) == 0);
  start();
  postpone_a_wait(new_stream(), 0);
  open_when_awaited(GATE);
}

CASE(a_stream_ordered_free_never_makes_the_context_wait, ALWAYS, BOTH_STORES) {
  start();
  CUstream stuck = new_stream();
  CUstream other = new_stream();
  CUdeviceptr block = take(4 * MIB, stuck);
  OK(sim_parked(stuck, block, MIB, GATE));
  OK(cuMemFreeAsync(block, stuck));
  use(take(4 * MIB, other), 4 * MIB, other);
  OK(cuStreamSynchronize(other));
  EQUAL(sim_pending_all(), 1);
}
