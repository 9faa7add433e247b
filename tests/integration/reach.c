/* Under GPUSHIM_MODE=fit, whatever a call can reach is mapped when the driver gets it. */
#include "tests/support/harness/away.h"
#include "tests/support/harness/hooked.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SHAPE 1024, 1, 1, 256, 1, 1, 0, NULL
#define ADVICE "GPUSHIM_PAGING=mapped"

static CUresult launch_wide(sim_work work) {
  static uint64_t words[SIM_WIDE_WORDS];
  static void *parameters[SIM_WIDE_WORDS + 1];
  CUdeviceptr other = allocate(SLOT_BYTES);
  for (size_t i = 0; i < SIM_WIDE_WORDS; i++) {
    words[i] = other + i;
    parameters[i] = &words[i];
  }
  parameters[SIM_WIDE_WORDS] = &work;
  return cuLaunchKernel(sim_wide_kernel(), SHAPE, parameters, NULL);
}

static CUresult launch(sim_work work) {
  void *parameters[] = {&work};
  size_t bytes = sizeof work;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &work, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  CUfunction function = sim_function();
  CUlaunchConfig shape = {1024, 1, 1, 256, 1, 1, .hStream = NULL};
  if (setting_is("BY", "wide")) return launch_wide(work);
  if (setting_is("BY", "buffer")) return cuLaunchKernel(function, SHAPE, NULL, extra);
  if (setting_is("BY", "ptsz")) return call_cuLaunchKernel_ptsz(function, SHAPE, parameters, NULL);
  if (setting_is("BY", "ex")) return cuLaunchKernelEx(&shape, function, parameters, NULL);
  if (setting_is("BY", "ex_ptsz"))
    return call_cuLaunchKernelEx_ptsz(&shape, function, parameters, NULL);
  if (setting_is("BY", "cooperative"))
    return cuLaunchCooperativeKernel(function, SHAPE, parameters);
  if (setting_is("BY", "cooperative_ptsz"))
    return call_cuLaunchCooperativeKernel_ptsz(function, SHAPE, parameters);
  CUDA_LAUNCH_PARAMS one = {function, 1024, 1, 1, 256, 1, 1, 0, new_stream(), parameters};
  return call_cuLaunchCooperativeKernelMultiDevice(&one, 1, 0);
}

CASE(any_launch_finds_its_block_mapped, POOL, .env = {PAGING}, .talks = true,
     .each = {"BY=wide", "BY=buffer", "BY=ptsz", "BY=ex", "BY=ex_ptsz", "BY=cooperative",
              "BY=cooperative_ptsz", "BY=many"}) {
  start();
  CUdeviceptr block = block_away();
  OK(launch(checking(block, 0)));
  OK(cuCtxSynchronize());
  send_away(block);
}

/* Another kernel may get the same handle. */
CASE(parameters_are_asked_for_once_and_again_after_an_unload, POOL, .env = {PAGING},
     .each = {"UNLOAD=module", "UNLOAD=library"}) {
  CUmodule module = NULL;
  CUlibrary library = NULL;
  start();
  OK(cuModuleLoadData(&module, "code"));
  OK(cuLibraryLoadData(&library, "code", NULL, NULL, 0, NULL, NULL, 0));
  CUdeviceptr block = allocate(BLOCK);
  OK(sim_kernel(NULL, block, BLOCK));
  uint64_t questions = sim_calls("cuFuncGetParamInfo");
  AT_LEAST(questions, 1);
  OK(sim_kernel(NULL, block, BLOCK));
  EQUAL(sim_calls("cuFuncGetParamInfo"), questions);
  OK(setting_is("UNLOAD", "module") ? cuModuleUnload(module) : cuLibraryUnload(library));
  OK(sim_kernel(NULL, block, BLOCK));
  EQUAL(sim_calls("cuFuncGetParamInfo"), 2 * questions);
}

CASE(copies_and_memsets_find_their_bytes_mapped, POOL, .env = {PAGING}, .talks = true) {
  uint8_t byte = 0;
  start();
  CUdeviceptr block = block_away(), copy = block_away();
  send_away(block);
  OK(cuMemcpyDtoD(copy, block, BLOCK));
  send_away(block);
  OK(cuMemcpyDtoH(&byte, block, 1));
  EQUAL(byte, MARK);
  send_away(block);
  OK(cuMemsetD32Async(block, 0x09090909, BLOCK / 4, NULL));
  send_away(block);
  OK(cuMemcpyHtoD(block, &byte, 1));
  expect_bytes(block + 1, BLOCK - 1, 9, NULL);
  expect_bytes(copy, BLOCK, MARK, NULL);
}

CASE(a_call_whose_page_cannot_be_mapped_is_not_made, POOL, .env = {PAGING}, .talks = true) {
  start();
  CUdeviceptr block = block_away();
  sim_fail("cuMemMap", 1, true, CUDA_ERROR_UNKNOWN);
  REFUSED(sim_launch(NULL, checking(block, 0)), UNKNOWN);
  REFUSED(cuMemsetD8(block, 9, BLOCK), UNKNOWN);
  EQUAL(sim_calls("cuMemsetD8"), 0);
  sim_fail(NULL, 0, false, CUDA_SUCCESS);
  expect_bytes(block, BLOCK, MARK, NULL);
}

CASE(queries_answer_for_a_page_that_is_away, POOL, .env = {PAGING}, .talks = true) {
  CUdeviceptr start_of_block = 0;
  size_t bytes = 0;
  unsigned long long access = 0;
  CUmemLocation card = device_pages().location;
  start();
  CUdeviceptr block = block_away();
  EQUAL(pointer_attribute(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
  send_away(block);
  OK(cuMemGetAddressRange(&start_of_block, &bytes, block + 1));
  EXPECT(start_of_block == block && bytes == BLOCK);
  send_away(block);
  OK(cuMemGetAccess(&access, &card, block));
  EQUAL(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

static uint64_t *table_of_kind(size_t bytes) {
  void *start = NULL;
  if (setting_is("TABLE", "allocated")) {
    OK(cuMemAllocHost(&start, bytes));
    return memset(start, 0, bytes);
  }
  if (setting_is("TABLE", "mapped")) return pinned_words(bytes);
  start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(start != MAP_FAILED);
  if (setting_is("TABLE", "registered")) OK(cuMemHostRegister(start, bytes, 0));
  return start;
}

CASE(pointers_in_pinned_memory_are_followed, POOL, .env = {PAGING}, .talks = true,
     .each = {"TABLE=allocated", "TABLE=mapped", "TABLE=registered"}) {
  start();
  uint64_t *first = table_of_kind(4 * KIB), *second = table_of_kind(4 * MIB);
  CUdeviceptr block = block_away();
  first[511] = (uintptr_t)&second[MIB / 8];
  second[MIB / 8] = block;
  second[MIB / 8 + 1] = (uintptr_t)first;
  OK(sim_launch(NULL, checking((uintptr_t)&first[511], 2)));
  send_away(block);
}

CASE(an_uploaded_pointer_keeps_its_block_mapped, POOL, .env = {PAGING}, .talks = true,
     .each = {"TABLE=pageable", "TABLE=mapped", "TABLE=registered"}) {
  start();
  uint64_t *words = table_of_kind(4 * KIB);
  CUdeviceptr table = allocate(4 * KIB), blocks[2] = {block_away(), block_away()};
  send_away(blocks[0]);
  memcpy(words, blocks, sizeof blocks);
  OK(cuMemcpyHtoD(table, &words[0], sizeof *words));
  OK(cuMemcpyAsync(table + 8, (uintptr_t)&words[1], sizeof *words, NULL));
  for (size_t i = 0; i < COUNT(blocks); i++) {
    expect_stays_mapped(blocks[i]);
    OK(sim_launch(NULL, checking(table + 8 * i, 1)));
  }
  OK(cuCtxSynchronize());
}

/* A real driver puts its own blocks among the process's other mappings. */
static uint64_t *host_memory_near(CUdeviceptr block) {
  void *place = (void *)(uintptr_t)((block | (8 * GIB - 1)) + 1 - 64 * KIB);
  EXPECT(mmap(place, 64 * KIB, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == place);
  sim_leave_to_the_host((uintptr_t)place);
  return place;
}

CASE(host_memory_near_a_block_of_the_drivers_is_searched_too, POOL, .env = {PAGING},
     .talks = true) {
  start();
  CUdeviceptr table = allocate(KIB);
  uint64_t *on_host = host_memory_near(table);
  *on_host = block_away();
  OK(cuMemcpyHtoD(table, on_host, sizeof *on_host));
  OK(sim_launch(NULL, checking(table, 1)));
  OK(cuCtxSynchronize());

  OK(cuMemHostRegister(on_host, 64 * KIB, CU_MEMHOSTREGISTER_DEVICEMAP));
  *on_host = block_away();
  OK(sim_launch(NULL, checking((uintptr_t)on_host, 1)));
  OK(cuCtxSynchronize());
}

CASE(memory_that_is_gone_or_was_never_there_is_not_read, POOL,
     .env = {PAGING, "TABLE=registered"}) {
  CUcontext other = NULL;
  CUcontext primary = start();
  CUdeviceptr block = marked_block();
  uint64_t *freed = pinned_words(4 * MIB), *unmapped = table_of_kind(4 * MIB);
  OK(context_create(&other, 0, 0));
  uint64_t *orphaned = pinned_words(4 * MIB);
  OK(cuCtxDestroy_v2(other));
  OK(cuCtxSetCurrent(primary));
  OK(cuMemFreeHost(freed));
  EXPECT(munmap(unmapped, 4 * MIB) == 0);
  const uint64_t *gone[] = {freed, orphaned, unmapped};
  for (size_t i = 0; i < COUNT(gone); i++)
    OK(sim_launch(NULL, (sim_work){.pointer = (uintptr_t)gone[i]}));

  char *page = mmap(NULL, 8 * KIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(page != MAP_FAILED && mprotect(page + 4 * KIB, 4 * KIB, PROT_NONE) == 0);
  REFUSED(cuMemcpyHtoD(allocate(KIB), page, 8 * KIB), INVALID_VALUE);
  REFUSED(cuMemcpyHtoD(block, NULL, 8), INVALID_VALUE);
}

static void *use_own_stream(void *block) {
  start();
  OK(sim_launch(CU_STREAM_PER_THREAD, checking(*(CUdeviceptr *)block, 0)));
  return NULL;
}

/* The driver aborts if a fence is recorded on a stream that is gone. */
CASE(a_block_leaves_after_its_stream_has_ended, POOL, .env = {PAGING}, .talks = true,
     .each = {"END=destroy", "END=thread"}) {
  start();
  CUdeviceptr block = marked_block();
  if (setting_is("END", "thread")) {
    in_thread(use_own_stream, &block);
  } else {
    CUstream stream = new_stream();
    OK(sim_launch(stream, checking(block, 0)));
    OK(cuStreamDestroy_v2(stream));
  }
  send_away(block);
  expect_bytes(block, BLOCK, MARK, NULL);
}

/* A fence that came only behind the wait would keep the block on the card. */
CASE(a_block_leaves_while_its_stream_waits, POOL, .env = {PAGING}, .talks = true,
     .each = {"FOR=value", "FOR=event"}) {
  CUevent event = NULL;
  start();
  CUstream stream = new_stream(), other = new_stream();
  CUdeviceptr block = marked_block(), others[] = {allocate(CROWD_BLOCK), allocate(CROWD_BLOCK)};
  uint64_t *flag = pinned_words(8);
  OK(cuEventCreate(&event, 0));
  OK(sim_parked(other, 0, 0, GATE));
  OK(cuEventRecord(event, other));
  OK(sim_launch(stream, checking(block, 0)));
  OK(setting_is("FOR", "event") ? cuStreamWaitEvent(stream, event, 0)
                                : call_cuStreamWaitValue32_v2(stream, (uintptr_t)flag, 1, 0));
  EVENTUALLY(
      (reread(others[0], CROWD_BLOCK), reread(others[1], CROWD_BLOCK), !sim_is_mapped(block)));
  sim_open(GATE);
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  OK(cuCtxSynchronize());
}

static CUresult see_fault(CUdeviceptr block) {
  if (setting_is("SEEN", "free")) return cuMemFree(block);
  if (setting_is("SEEN", "allocation")) return cuMemAlloc(&block, MIB);
  if (setting_is("SEEN", "synchronize")) return cuCtxSynchronize();
  if (setting_is("SEEN", "query")) return cuStreamQuery(NULL);
  if (setting_is("SEEN", "launch")) return sim_kernel(NULL, 0, 0);
  return cuCtxGetId(NULL, &(unsigned long long){0});
}

/* The last call has no hook, so the line comes at the exit. */
CASE(a_fault_after_pages_were_away_names_the_option, POOL, .env = {PAGING}, .says = ADVICE,
     .each = {"SEEN=synchronize", "SEEN=query", "SEEN=launch", "SEEN=free", "SEEN=allocation",
              "SEEN=elsewhere"}) {
  start();
  CUdeviceptr block = block_away();
  OK(sim_fault(NULL));
  sim_retire_all();
  REFUSED(see_fault(block), ILLEGAL_ADDRESS);
  REFUSED(see_fault(block), ILLEGAL_ADDRESS);
  if (!setting_is("SEEN", "elsewhere")) _exit(0);
}

CASE(a_fault_with_every_page_mapped_gets_no_line, POOL, .env = {PAGING, ADVICE}, .talks = true) {
  start();
  CUdeviceptr block = marked_block();
  expect_stays_mapped(block);
  OK(sim_fault(NULL));
  REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS);
  EQUAL(logged(ADVICE), 0);
}
