/* Finding functions, counting calls and injecting faults. */
#include "tests/unit/sim/card.h"
#include <dlfcn.h>

static void *resolve(const char *name, int version, cuuint64_t flags) {
  void *address = NULL;
  OK(cuGetProcAddress(name, &address, version, flags, NULL));
  return address;
}

Test(lookup, gives_the_addresses_of_the_versioned_symbols) {
  static const struct {
    const char *name;
    int version;
    bool per_thread;
    const char *symbol;
  } rows[] = {
      {"cuGetProcAddress", 11030, false, "cuGetProcAddress"},
      {"cuGetProcAddress", 12000, false, "cuGetProcAddress_v2"},
      {"cuMemAlloc", 2000, false, "cuMemAlloc"},
      {"cuMemAlloc", 12000, true, "cuMemAlloc_v2"},
      {"cuMemAllocAsync", 12000, false, "cuMemAllocAsync"},
      {"cuMemAllocAsync", 12000, true, "cuMemAllocAsync_ptsz"},
      {"cuDevicePrimaryCtxReset", 7000, false, "cuDevicePrimaryCtxReset"},
      {"cuDevicePrimaryCtxRelease", 7000, false, "cuDevicePrimaryCtxRelease"},
      {"cuCtxDetach", 2000, false, "cuCtxDetach"},
      {"cuCtxSynchronize", 12090, false, "cuCtxSynchronize"},
      {"cuCtxSynchronize", 13000, false, "cuCtxSynchronize_v2"},
      {"cuCtxGetDevice", 13000, false, "cuCtxGetDevice_v2"},
  };
  for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
    void *address = resolve(rows[i].name, rows[i].version,
                            rows[i].per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0);
    cr_assert(address && address == dlsym(RTLD_DEFAULT, rows[i].symbol), "%s", rows[i].symbol);
  }
  cr_assert_null(resolve("", 12000, 0));
}

Test(lookup, an_old_driver_lacks_new_functions) {
  setenv("SIM_DRIVER_VERSION", "12000", 1);
  CUcontext context = open_card();
  cr_assert_null(resolve("cuCtxRecordEvent", 12050, 0));
  GIVES(CUDA_ERROR_NOT_SUPPORTED, cuCtxRecordEvent(context, new_event()));
}

Test(lookup, the_chosen_call_fails_and_changes_nothing) {
  setenv("SIM_FAIL", "2:999:cuMemAlloc", 1);
  open_card();
  CUdeviceptr address = plain(GIB);
  GIVES(CUDA_ERROR_UNKNOWN, cuMemAlloc(&address, GIB));
  plain(GIB);
  cr_assert_eq(taken(), 2 * GIB);
  cr_assert_eq(sim_calls("cuMemAlloc"), 3);
  sim_fail(NULL, 1, true, CUDA_ERROR_UNKNOWN);
  GIVES(CUDA_ERROR_UNKNOWN, cuMemFree(address));
  GIVES(CUDA_ERROR_UNKNOWN, cuCtxSynchronize());
  sim_fail_pause(true);
  OK(cuMemFree(address));
  cr_assert_eq(sim_failures(), 2);
  cr_assert_eq(sim_count_objects().blocks, 1);
}
