/* The dlsym jump is written in assembly for each processor. It must leave the caller's return
 * address in place, since RTLD_NEXT and RTLD_DEFAULT are relative to it. One process checks that,
 * so that this also runs under an emulator. Preload: libgpushim.so libjump-a.so libjump-b.so. */
#include "tests/support/guests/guests.h"
#include "tests/support/harness/case.h"
#include "tests/support/sim/sim.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static const struct chain_counts *counts_of(const char *name) {
  void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
  EXPECT(library);
  return AS(chain_counts, dlsym(library, "chain_counts"))();
}

static void check_chain(void) {
  EXPECT(is_in("libgpushim", dlsym(RTLD_DEFAULT, "dlsym")));
  EXPECT(is_in("libjump-a", dlsym(RTLD_NEXT, "getppid")));
  (void)getppid();
  EQUAL(counts_of("libjump-a.so")->parent_queries, 1);
  EQUAL(counts_of("libjump-b.so")->parent_queries, 1);
}

static void check_swap(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *allocate = dlsym(driver, "cuMemAlloc_v2");
  EXPECT(is_in("libgpushim", allocate) && !dlerror());
  EXPECT(is_in("libcuda", dlsym(driver, "cuDeviceGetName")));
  EXPECT(!dlsym(driver, "cuMemAlloc_v9") && strstr(dlerror(), "cuMemAlloc_v9"));

  CUcontext context = NULL;
  EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
  for (int round = 0; round < 2; round++) {
    CUdeviceptr block = 0;
    EQUAL(AS(cuMemAlloc, allocate)(&block, MIB), CUDA_SUCCESS);
    EQUAL(cuMemFree(block), CUDA_SUCCESS);
  }
  EQUAL(sim_calls("cuMemAlloc"), 1);
  EQUAL(counts_of("libjump-b.so")->allocations, 1);
}

int main(void) {
  check_chain();
  check_swap();
  return 0;
}
