/* One tiny program for each misuse, and the message that it dies with. */
#include "tests/unit/sim/card.h"
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_abort(void (*misuse)(void), const char *message) {
  FILE *errors = tmpfile();
  cr_assert_not_null(errors);
  pid_t child = fork();
  if (!child) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(fileno(errors), STDERR_FILENO);
    open_card();
    misuse();
    _exit(0);
  }
  int status = 0;
  char text[512] = "";
  cr_assert_eq(waitpid(child, &status, 0), child);
  cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, "status %#x", (unsigned)status);
  cr_assert_gt(pread(fileno(errors), text, sizeof text - 1, 0), 0);
  fclose(errors);
  cr_assert(strncmp(text, "sim: ", 5) == 0 && strstr(text, message), "it said: %s", text);
}

#define MISUSE(name, message)                                                                      \
  static void name(void);                                                                          \
  Test(misuse, name) { expect_abort(name, message); }                                              \
  static void name(void)

/* One page at two neighbouring addresses. */
static CUdeviceptr aliased_page(void) {
  CUdeviceptr base = reserve(2 * PAGE);
  CUmemGenericAllocationHandle page = new_page(CU_MEM_LOCATION_TYPE_DEVICE);
  map(base, page);
  map(base + PAGE, page);
  return base;
}

MISUSE(unmap_under_work, "unmapped under queued work") {
  CUdeviceptr base = aliased_page();
  sim_kernel(NULL, base + PAGE, 1);
  cuMemUnmap(base, 2 * PAGE);
}

MISUSE(free_on_another_stream, "freed under queued work") {
  CUdeviceptr block = plain(64);
  sim_kernel(new_stream(), block, 64);
  cuMemFreeAsync(block, new_stream());
}

MISUSE(plain_free_of_a_busy_ordered_block, "freed under queued work") {
  CUdeviceptr block = ordered(64, NULL);
  cuMemsetD8Async(block, 0, 64, NULL);
  cuMemFree(block);
}

MISUSE(reuse_on_another_stream, "reused under queued work") {
  CUdeviceptr block = plain(64);
  sim_paint(new_stream(), block, 64, 1, 1);
  sim_paint(new_stream(), block + 63, 1, 2, 2);
}

MISUSE(reuse_through_another_address, "reused under queued work") {
  CUdeviceptr base = aliased_page();
  sim_paint(new_stream(), base, 64, 1, 1);
  sim_paint(new_stream(), base + PAGE, 64, 2, 2);
}

MISUSE(reuse_among_many_owners, "owner 5000 is not ordered behind owner 4000") {
  CUdeviceptr block = plain(MIB);
  CUstream stream = new_stream();
  sim_paint(stream, block + 100000, 50000, 1, 4000);
  for (uint64_t i = 0; i < 2000; i++) sim_paint(stream, block + i * 100, 50, 1, i + 1);
  sim_paint(new_stream(), block + 99999, 1, 2, 4500);
  sim_paint(new_stream(), block + 150050, 50, 2, 4600);
  sim_paint(new_stream(), block + 149999, 1, 2, 5000);
}

MISUSE(kernel_past_the_end, "illegal address") { sim_kernel(NULL, plain(64), 65); }

MISUSE(kernel_on_a_page_without_access, "illegal address") {
  CUdeviceptr base = reserve(PAGE);
  cuMemMap(base, PAGE, 0, new_page(CU_MEM_LOCATION_TYPE_DEVICE), 0);
  sim_kernel(NULL, base, 1);
}

MISUSE(other_contents, "wrong contents") {
  CUdeviceptr block = plain(64);
  sim_paint(NULL, block, 63, 1, 0);
  sim_check(NULL, block, 64, 1, 0);
  cuCtxSynchronize();
}

MISUSE(destroyed_stream, "destroyed stream") {
  CUstream stream = new_stream();
  cuStreamDestroy(stream);
  cuStreamQuery(stream);
}

MISUSE(event_after_a_reset, "destroyed event") {
  CUevent event = new_event();
  cuDevicePrimaryCtxReset(0);
  cuEventQuery(event);
}

MISUSE(destroyed_context, "destroyed context") {
  CUcontext context = new_context();
  cuCtxDestroy(context);
  cuCtxSetCurrent(context);
}

MISUSE(unknown_function, "no function is called") { sim_calls("cuMemAlloc_v2"); }

Test(misuse, ordered_reuse_and_unmapping_an_idle_alias_are_fine) {
  open_card();
  CUdeviceptr base = aliased_page();
  CUstream first = new_stream();
  CUstream second = new_stream();
  CUevent event = new_event();
  OK(sim_paint(first, base, 64, 1, 1));
  OK(cuEventRecord(event, first));
  OK(cuStreamWaitEvent(second, event, 0));
  OK(sim_paint(second, base, 64, 2, 2));
  OK(cuMemUnmap(base + PAGE, PAGE));
  cr_assert_eq(sim_retire_all(), 2);
}

Test(misuse, a_lenient_driver_answers_as_a_card_would) {
  setenv("SIM_LENIENT", "1", 1);
  open_card();
  CUstream stream = new_stream();
  OK(cuStreamDestroy(stream));
  GIVES(CUDA_ERROR_INVALID_HANDLE, cuStreamQuery(stream));
  OK(sim_kernel(NULL, plain(64), 65));
  GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuCtxSynchronize());
}
