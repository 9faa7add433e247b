#include "tests/support/guests/guests.h"
#include "tests/support/harness/case.h"

#include <dlfcn.h>
#include <unistd.h>

static struct chain_counts counts;

const struct chain_counts *chain_counts(void) { return &counts; }

pid_t getppid(void) {
  counts.parent_queries++;
  return AS(getppid, dlsym(RTLD_NEXT, "getppid"))();
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  counts.allocations++;
  return AS(cuMemAlloc, dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(address, bytes);
}
