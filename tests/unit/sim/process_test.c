/* Contexts, faults, devices and processes. */
#include "tests/unit/sim/card.h"
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static CUstream stream;
static CUevent event;

static void *work_without_a_context(void *block) {
  unsigned long long id = 0;
  CUdeviceptr address = ordered(64, stream);
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuStreamGetId(NULL, &id));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuCtxGetId(NULL, &id));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemFreeAsync(address, NULL));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemGetAddressRange(NULL, &(size_t){0}, address));
  OK(cuStreamGetId(stream, &id));
  OK(cuMemFreeAsync(address, stream));
  OK(cuMemFree(ordered(64, stream)));
  OK(cuEventRecord(event, stream));
  OK(cuEventQuery(event));
  OK(cuMemFree(0));
  OK(cuMemFree(*(CUdeviceptr *)block));
  OK(cuMemRelease(new_page(CU_MEM_LOCATION_TYPE_DEVICE)));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&address, 64));
  return NULL;
}

Test(process, only_some_calls_need_a_current_context) {
  open_card();
  stream = new_stream();
  event = new_event();
  CUdeviceptr block = plain(64);
  on_thread(work_without_a_context, &block);
  cr_assert_eq(sim_count_objects().blocks + sim_count_objects().pool_blocks, 0);
}

Test(process, a_fault_sticks_to_nearly_every_call) {
  const CUresult fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  CUcontext context = open_card();
  stream = new_stream();
  event = new_event();
  CUdeviceptr blocks[] = {plain(64), ordered(64, stream), reserve(PAGE)};
  CUmemGenericAllocationHandle page = new_page(CU_MEM_LOCATION_TYPE_DEVICE);
  map(blocks[2], page);
  OK(sim_fault(NULL));
  sim_retire_all();
  unsigned long long id = 0;
  unsigned flags = 0;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUdeviceptr address = 0;
  CUdevice device = 0;
  size_t bytes = 0;
  GIVES(fault, cuStreamGetId(stream, &id));
  GIVES(fault, cuStreamGetId(NULL, &id));
  GIVES(fault, cuCtxGetId(NULL, &id));
  GIVES(fault, cuStreamIsCapturing(stream, &status));
  GIVES(fault, cuStreamGetFlags(stream, &flags));
  GIVES(fault, cuStreamGetCtx(stream, &context));
  GIVES(fault, cuEventQuery(event));
  GIVES(fault, cuCtxSynchronize());
  GIVES(fault, cuMemAlloc(&address, 64));
  GIVES(fault, cuMemAllocAsync(&address, 64, stream));
  GIVES(fault, cuMemFreeAsync(blocks[1], stream));
  GIVES(fault, cuMemFree(blocks[1]));
  GIVES(fault, cuMemFree(blocks[0]));
  GIVES(fault, cuMemGetInfo(&bytes, &bytes));
  OK(cuCtxGetCurrent(&context));
  OK(cuCtxGetDevice(&device));
  OK(cuMemUnmap(blocks[2], PAGE));
  OK(cuMemRelease(page));
}

Test(process, a_reset_takes_only_plain_blocks_and_keeps_the_handle) {
  CUcontext context = open_card();
  CUdeviceptr blocks[] = {plain(64), ordered(64, NULL), reserve(PAGE)};
  map(blocks[2], new_page(CU_MEM_LOCATION_TYPE_DEVICE));
  unsigned long long ids[2] = {0};
  OK(cuCtxGetId(NULL, &ids[0]));
  OK(cuDevicePrimaryCtxReset(0));
  GIVES(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuStreamGetId(NULL, &ids[1]));
  cr_assert_eq(open_card(), context);
  OK(cuCtxGetId(NULL, &ids[1]));
  cr_assert_neq(ids[0], ids[1]);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD8(blocks[0], 0, 64));
  OK(cuMemsetD8(blocks[1], 0, 64));
  OK(cuMemsetD8(blocks[2], 0, 64));
}

static unsigned access_to(CUdeviceptr address) {
  unsigned flags = 0;
  OK(cuPointerGetAttribute(&flags, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, address));
  return flags;
}

Test(process, each_sort_of_memory_has_its_own_peer_grant) {
  setenv("SIM_DEVICES", "2", 1);
  CUcontext owner = open_card();
  CUdeviceptr blocks[] = {plain(64), ordered(64, NULL), reserve(PAGE)};
  map(blocks[2], new_page(CU_MEM_LOCATION_TYPE_DEVICE));
  CUcontext peer = NULL;
  OK(cuDevicePrimaryCtxRetain(&peer, 1));
  OK(cuCtxSetCurrent(peer));
  CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cr_assert(!access_to(blocks[0]));
  OK(cuCtxEnablePeerAccess(owner, 0));
  cr_assert(access_to(blocks[0]) && !access_to(blocks[1]));
  OK(cuMemPoolSetAccess(default_pool(), &grant, 1));
  cr_assert(access_to(blocks[1]) && !access_to(blocks[2]));
  OK(cuMemSetAccess(blocks[2], PAGE, &grant, 1));
  cr_assert(access_to(blocks[2]));
  cr_assert_eq(sim_free_bytes(1), sim_total_bytes(1));
}

Test(process, cards_can_be_hidden_and_lack_features) {
  setenv("SIM_DEVICES", "3", 1);
  setenv("CUDA_VISIBLE_DEVICES", "2,0", 1);
  setenv("SIM_NO_VMM", "2", 1);
  setenv("SIM_NO_POOLS", "0", 1);
  open_card();
  int count = 0;
  OK(cuDeviceGetCount(&count));
  cr_assert_eq(count, 2);
  CUmemGenericAllocationHandle page = 0;
  CUmemAllocationProp properties = page_properties(CU_MEM_LOCATION_TYPE_DEVICE);
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuMemCreate(&page, PAGE, &properties, 0));
  CUmemoryPool pool = default_pool();
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuDeviceGetDefaultMemPool(&pool, 1));
}

static int status_of(pid_t child) {
  int status = 0;
  cr_assert_eq(waitpid(child, &status, 0), child);
  return status;
}

Test(process, a_fork_after_the_start_breaks_the_child) {
  open_card();
  pid_t child = fork();
  if (!child) _exit(cuCtxSynchronize() != CUDA_ERROR_NOT_INITIALIZED);
  cr_assert_eq(status_of(child), 0);
  OK(cuCtxSynchronize());
}

static void leave_with_the_result_of_a_wait(void) {
  _exit(cuCtxSynchronize() != CUDA_SUCCESS || sim_pending_all() != 0);
}

Test(process, an_exit_handler_can_call_the_driver) {
  pid_t child = fork();
  if (!child) {
    open_card();
    OK(sim_kernel(NULL, 0, 0));
    exit(atexit(leave_with_the_result_of_a_wait) ? 2 : 3);
  }
  cr_assert_eq(status_of(child), 0);
}

Test(process, neighbours_share_a_card_until_they_die) {
  char path[] = "/tmp/gpushim-sim-XXXXXX";
  int ready[2];
  cr_assert(close(mkstemp(path)) == 0 && pipe(ready) == 0);
  setenv("SIM_SHARED", path, 1);
  pid_t child = fork();
  if (!child) {
    alarm(30);
    open_card();
    plain(50 * GIB);
    close(ready[1]);
    pause();
  }
  char byte = 0;
  close(ready[1]);
  cr_assert_eq(read(ready[0], &byte, 1), 0);
  open_card();
  CUdeviceptr address = 0;
  CUresult crowded = cuMemAlloc(&address, 50 * GIB);
  kill(child, SIGKILL);
  status_of(child);
  unlink(path);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, crowded);
  OK(cuMemAlloc(&address, 50 * GIB));
}
