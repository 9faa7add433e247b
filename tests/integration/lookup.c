/* The routes by which a program finds the driver's functions, and look-ups that are not ours. */
#include "tests/support/guests/guests.h"
#include "tests/support/harness/program.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

CUresult old_resolver(const char *, void **, int, cuuint64_t) __asm__("cuGetProcAddress");
CUresult allocate_ptsz(CUdeviceptr *, size_t, CUstream) __asm__("cuMemAllocAsync_ptsz");
CUresult allocate_from_ptsz(CUdeviceptr *, size_t, CUmemoryPool,
                            CUstream) __asm__("cuMemAllocFromPoolAsync_ptsz");
CUresult free_ptsz(CUdeviceptr, CUstream) __asm__("cuMemFreeAsync_ptsz");

#define EVERY_ROUTE                                                                                \
  .each = {"ROUTE=linked",   "ROUTE=dlsym",        "ROUTE=default", "ROUTE=next",                  \
           "ROUTE=resolver", "ROUTE=old resolver", "ROUTE=runtime", "ROUTE=old runtime"}

static void *driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(library);
  return library;
}

/* As cudart does it: one dlsym, whose answer is asked for the resolver to use. */
static void *runtime_resolver(int version) {
  void *resolver = NULL;
  OK(AS(cuGetProcAddress, dlsym(driver(), "cuGetProcAddress_v2"))("cuGetProcAddress", &resolver,
                                                                  version, 0, NULL));
  EXPECT(resolver);
  return resolver;
}

static void *look_up(const char *name, const char *symbol, void *linked) {
  cuuint64_t flags = strstr(symbol, "_ptsz") ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
  void *found = linked;
  if (setting_is("ROUTE", "dlsym")) found = dlsym(driver(), symbol);
  if (setting_is("ROUTE", "default")) found = dlsym(RTLD_DEFAULT, symbol);
  if (setting_is("ROUTE", "next")) found = dlsym(RTLD_NEXT, symbol);
  if (setting_is("ROUTE", "resolver")) OK(cuGetProcAddress(name, &found, 12000, flags, NULL));
  if (setting_is("ROUTE", "old resolver")) OK(old_resolver(name, &found, 11030, flags));
  if (setting_is("ROUTE", "runtime"))
    OK(AS(cuGetProcAddress, runtime_resolver(12000))(name, &found, 13000, flags, NULL));
  if (setting_is("ROUTE", "old runtime"))
    OK(AS(old_resolver, runtime_resolver(11030))(name, &found, 11030, flags));
  EXPECT(found);
  return found;
}

#define FIND(function, name, suffix)                                                               \
  AS(function, look_up(name, name suffix, __extension__(void *)(function)))

CASE(every_route_reaches_both_stores, BARE | POOL, .env = {"GPUSHIM_IDLE=never"}, EVERY_ROUTE) {
  CUdeviceptr blocks[2];
  start();
  OK(FIND(cuMemAlloc, "cuMemAlloc", "_v2")(&blocks[0], MIB));
  OK(FIND(cuMemFree, "cuMemFree", "_v2")(blocks[0]));
  EQUAL(sim_count_objects().blocks, running(POOL));
  OK(FIND(cuMemAllocAsync, "cuMemAllocAsync", "")(&blocks[0], MIB, NULL));
  OK(FIND(cuMemAllocFromPoolAsync, "cuMemAllocFromPoolAsync", "")(&blocks[1], MIB, default_pool(0),
                                                                  NULL));
  EQUAL(sim_count_objects().pool_blocks, running(POOL) ? 0 : 2);
  for (size_t i = 0; i < COUNT(blocks); i++)
    OK(FIND(cuMemFreeAsync, "cuMemFreeAsync", "")(blocks[i], NULL));
}

CASE(every_route_keeps_the_per_thread_stream, BARE | POOL, EVERY_ROUTE) {
  CUdeviceptr blocks[2];
  CUgraph graph = NULL;
  start();
  /* During the capture of this thread's stream, a call on the legacy stream would fail. */
  for (int captured = 0; captured < 2; captured++) {
    if (captured) OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(FIND(allocate_ptsz, "cuMemAllocAsync", "_ptsz")(&blocks[0], MIB, NULL));
    OK(FIND(allocate_from_ptsz, "cuMemAllocFromPoolAsync", "_ptsz")(&blocks[1], MIB,
                                                                    default_pool(0), NULL));
    if (!captured) EQUAL(sim_count_objects().pool_blocks, running(POOL) ? 0 : 2);
    for (size_t i = 0; i < COUNT(blocks); i++)
      OK(FIND(free_ptsz, "cuMemFreeAsync", "_ptsz")(blocks[i], NULL));
  }
  OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
}

CASE(a_per_thread_launch_is_rescued, ALWAYS, .env = {"ROUTE=runtime"}, .says = "rescued") {
  void *deep[] = {&(sim_work){.stack_bytes = 32 * KIB}};
  start();
  crowd_with_pending_frees(new_stream());
  RESCUED(FIND(cuLaunchKernel, "cuLaunchKernel", "_ptsz")(sim_function(), 1, 1, 1, 1, 1, 1, 0, NULL,
                                                          deep, NULL));
  EQUAL(sim_pending(CU_STREAM_PER_THREAD), 1);
}

CASE(the_resolver_answers_for_other_names, ALWAYS) {
  CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
  void *found = &status;
  OK(cuGetProcAddress("", &found, 12000, 0, &status));
  EXPECT(!found && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  OK(cuGetProcAddress("cuMemAllocAsync", &found, 11000, 0, &status));
  EXPECT(!found && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  OK(cuGetProcAddress("cuDeviceGetName", &found, 12000, 0, &status));
  EXPECT(is_in("libcuda", found) && status == CU_GET_PROC_ADDRESS_SUCCESS);
  REFUSED(old_resolver("cuMemAllocate", &found, 11030, 0), NOT_FOUND);
  REFUSED(cuGetProcAddress(NULL, &found, 12000, 0, NULL), INVALID_VALUE);
  REFUSED(cuGetProcAddress("cuMemAlloc", NULL, 12000, 0, NULL), INVALID_VALUE);
  EQUAL(sim_calls("cuInit"), 0);
}

CASE(the_32_bit_functions_are_left_alone, ALWAYS) {
  void *found = NULL;
  OK(cuGetProcAddress("cuMemAlloc", &found, 2000, 0, NULL));
  EXPECT(is_in("libcuda", found) && found == dlsym(driver(), "cuMemAlloc"));
}

CASE(newer_signatures_get_their_argument, ALWAYS) {
  CUresult synchronize_v2(CUcontext) __asm__("cuCtxSynchronize_v2");
  void *found = NULL;
  CUcontext context = start();
  OK(sim_kernel(NULL, 0, 0));
  OK(cuCtxSetCurrent(NULL));
  OK(cuGetProcAddress("cuCtxSynchronize", &found, 13000, 0, NULL));
  OK(AS(synchronize_v2, found)(context));
  EQUAL(sim_pending_all(), 0);
}

CASE(off_swaps_no_address, BARE | OFF) {
  void *found = NULL;
  OK(cuGetProcAddress("cuMemAlloc", &found, 12000, 0, NULL));
  EXPECT(is_in("libcuda", found));
  EXPECT(is_in("libcuda", dlsym(driver(), "cuMemAlloc_v2")));
}

CASE(dlerror_tells_of_the_programs_own_look_ups, ALWAYS) {
  void *library = driver();
  EXPECT(dlsym(library, "cuMemAlloc_v2") && !dlerror());
  EXPECT(dlsym(library, "cuDeviceGetName") && !dlerror());
  EXPECT(!dlsym(library, "cuMemAlloc_v9"));
  const char *message = dlerror();
  EXPECT(message && strstr(message, "cuMemAlloc_v9") && !dlerror());
  EXPECT(!dlsym(dlopen("libc.so.6", RTLD_NOW), "cuMemAlloc_v2") && dlerror());

  start();
  EXPECT(!dlsym(RTLD_DEFAULT, "no_such_function"));
  OK(cuMemFree(allocate(MIB)));
  OK(cuMemFreeAsync(allocate_on(MIB, NULL), NULL));
  message = dlerror();
  EXPECT(message && strstr(message, "no_such_function"));
}

CASE(a_namesake_in_another_library_is_left_alone, ALWAYS) {
  start();
  void *library = dlopen("libchain-a.so", RTLD_NOW | RTLD_LOCAL);
  EXPECT(library && is_in("libchain-a", dlsym(library, "cuMemAlloc_v2")));
}

static const struct chain_counts *counts_of(const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
  EXPECT(library);
  const struct chain_counts *(*get)(void) = AS(chain_counts, dlsym(library, "chain_counts"));
  EXPECT(get);
  return get();
}

CASE(other_preloads_chain_in_any_order, BARE | POOL,
     .each = {"PRELOAD=libgpushim.so libchain-a.so libchain-b.so",
              "PRELOAD=libchain-a.so libgpushim.so libchain-b.so",
              "PRELOAD=libchain-a.so libchain-b.so libgpushim.so"}) {
  const struct chain_counts *first = counts_of("libchain-a.so");
  const struct chain_counts *second = counts_of("libchain-b.so");
  EXPECT(getppid() > 0);
  EQUAL(first->parent_queries, 1);
  EQUAL(second->parent_queries, 1);
  start();
  OK(cuMemFree(allocate(MIB)));
  EQUAL(sim_calls("cuMemAlloc"), 1);
  EQUAL(sim_count_objects().blocks, running(POOL));
  bool behind_ours =
      running(POOL) && setting_is("PRELOAD", "libgpushim.so libchain-a.so libchain-b.so");
  BETWEEN(first->allocations, !behind_ours, 1);
  AT_MOST(second->allocations, 1);
}
