/* What the driver has for paging: registered memory, timers, and kernels that follow pointers. */
#include "shim/cuda/paging/kernels.h"
#include "tests/unit/sim/card.h"
#include <sys/mman.h>

static struct {
  struct span pieces[2];
  uint8_t holds[2], is_named[2];
  uint64_t parts[2][HASH_BLOCKS][2];
} record;

static void inspect(const char *name, unsigned columns, unsigned rows, unsigned threads,
                    void *parameters) {
  CUmodule module = NULL;
  CUfunction kernel = NULL;
  OK(cuModuleLoadData(&module, ""));
  OK(cuModuleGetFunction(&kernel, module, name));
  OK(cuMemHostRegister(&record, sizeof record, CU_MEMHOSTREGISTER_DEVICEMAP));
  OK(cuLaunchKernel(kernel, columns, rows, 1, threads, 1, 1, 0, NULL, &parameters, NULL));
  OK(cuMemHostUnregister(&record));
}

Test(paging, the_search_finds_a_pointer_that_was_written_in_halves) {
  open_card();
  CUdeviceptr block = plain(PAGE);
  CUdeviceptr wanted = plain(PAGE);
  OK(cuMemsetD32(block + MIB - 8, (uint32_t)wanted, 1));
  OK(cuMemsetD32(block + MIB - 4, (uint32_t)(wanted >> 32), 1));
  record.pieces[0] = (struct span){block, MIB - 8};
  record.pieces[1] = (struct span){block + 8, MIB - 8};
  inspect(SEARCH_KERNEL, 2, 1, SEARCH_THREADS,
          &(struct search_parameters){(uintptr_t)record.pieces,
                                      (uintptr_t)record.holds,
                                      (uintptr_t)record.is_named,
                                      {wanted, PAGE},
                                      1,
                                      2,
                                      {{wanted, PAGE}},
                                      {{wanted + 1, 1}, {wanted, 1}}});
  cr_assert(!record.holds[0] && record.holds[1] && !record.is_named[0] && record.is_named[1]);
}

static bool hash_alike(CUdeviceptr first, CUdeviceptr second) {
  inspect(HASH_KERNEL, HASH_BLOCKS, 2, HASH_THREADS,
          &(struct hash_parameters){(uintptr_t)record.parts, {7}, {{first, PAGE}, {second, PAGE}}});
  return !memcmp(record.parts[0], record.parts[1], sizeof record.parts[0]);
}

Test(paging, the_hash_depends_on_the_bytes_and_not_on_how_they_were_written) {
  open_card();
  CUdeviceptr first = plain(PAGE);
  CUdeviceptr second = plain(PAGE);
  OK(cuMemsetD32(first, 0x04030201, PAGE / 4));
  OK(cuMemsetD32(second, 0x04030201, PAGE / 4));
  OK(cuMemcpyHtoD(second + 101, (uint8_t[]){2, 3, 4, 1, 2}, 5));
  cr_assert(hash_alike(first, second));
  OK(cuMemcpyHtoD(second + 101, (uint8_t[]){3, 2}, 2));
  cr_assert(!hash_alike(first, second));
}

Test(paging, a_buffer_keeps_its_contents_when_its_context_ends) {
  open_card();
  uint8_t *buffer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cr_assert_eq(madvise(buffer, PAGE, MADV_DONTFORK), 0);
  OK(cuMemHostRegister(buffer, PAGE, CU_MEMHOSTREGISTER_PORTABLE));
  GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(buffer + MIB, MIB, 0));
  OK(cuMemcpyDtoH(buffer + MIB, plain(MIB), MIB));
  cr_assert_eq(buffer[MIB], 0);
  OK(cuDevicePrimaryCtxReset(0));
  cr_assert(buffer[MIB - 1] == 0 && buffer[MIB] == SIM_DIRTY);
}

Test(paging, an_urgent_stream_runs_once_it_has_been_asked_about) {
  open_card();
  int greatest = 0;
  CUstream stream = NULL;
  OK(cuCtxGetStreamPriorityRange(NULL, &greatest));
  OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest));
  OK(sim_kernel(stream, 0, 0));
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery(stream));
  OK(cuStreamQuery(stream));
}

Test(paging, timing_events_measure_the_work_between_them) {
  open_card();
  CUevent events[2];
  float ms = 0;
  for (int i = 0; i < 2; i++) OK(cuEventCreate(&events[i], CU_EVENT_DEFAULT));
  OK(cuEventRecord(events[0], NULL));
  OK(sim_launch(NULL, (sim_work){.ms = 5, .gate = GATE}));
  OK(cuEventRecord(events[1], NULL));
  GIVES(CUDA_ERROR_NOT_READY, cuEventElapsedTime(&ms, events[0], events[1]));
  sim_open(GATE);
  OK(cuEventSynchronize(events[1]));
  OK(cuEventElapsedTime(&ms, events[0], events[1]));
  cr_assert_geq(ms, 5);
}

static float ms_to_read(int location) {
  CUdeviceptr address = reserve(PAGE);
  map(address, new_page(location));
  CUevent events[2];
  float ms = 0;
  for (int i = 0; i < 2; i++) OK(cuEventCreate(&events[i], CU_EVENT_DEFAULT));
  OK(cuEventRecord(events[0], NULL));
  OK(sim_kernel(NULL, address, PAGE));
  OK(cuEventRecord(events[1], NULL));
  OK(cuEventSynchronize(events[1]));
  OK(cuEventElapsedTime(&ms, events[0], events[1]));
  return ms;
}

Test(paging, with_a_bus_work_takes_the_time_of_the_memory_that_it_reaches) {
  setenv("SIM_BUS", "32K", 1);
  open_card();
  cr_assert_geq(ms_to_read(ON_HOST_NUMA), 64);
  cr_assert_geq(ms_to_read(CU_MEM_LOCATION_TYPE_DEVICE) * SIM_CARD_SPEEDUP, 64);
}

Test(paging, a_kernel_follows_pointers_from_the_variable) {
  open_card();
  CUdeviceptr table = plain(8);
  CUdeviceptr block = plain(MIB);
  OK(sim_store(NULL, SIM_IN_VARIABLE + 16, table));
  OK(sim_store(NULL, table, block));
  OK(sim_launch(NULL, (sim_work){.action = SIM_PAINT,
                                 .address = SIM_IN_VARIABLE + 16,
                                 .bytes = MIB,
                                 .value = 5,
                                 .hops = 2}));
  uint8_t last = 0;
  OK(cuMemcpyDtoH(&last, block + MIB - 1, 1));
  cr_assert_eq(last, 5);
}
