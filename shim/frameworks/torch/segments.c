#include "shim/frameworks/torch/segments.h"

#include "shim/frameworks/exports.h"
#include "shim/frameworks/torch/c10.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* Of totalGlobalMem in cudaDeviceProp, from CUDA 10 on. */
enum { TOTAL_OFFSET = 288 };

typedef int describer(void *properties, int device);

static describer *_Atomic real_describer;

static _Thread_local struct {
  uint64_t wanted; /* for the next segment that this thread makes */
  uint64_t bound;
} own __attribute__((tls_model("initial-exec")));

/* In the place of cudaGetDeviceProperties, for libc10_cuda alone. */
static int describe_device(void *properties, int device) {
  int error = real_describer(properties, device);
  own.bound = error ? 0 : own.wanted;
  own.wanted = 0;
  if (own.bound) memcpy((char *)properties + TOTAL_OFFSET, &own.bound, sizeof own.bound);
  return error;
}

/* A segment has been made, so the loader has filled the slot. A build with a static runtime has
 * none.
 */
static bool intercept(void) {
  static atomic_bool is_done;
  void *ours = __extension__(void *) describe_device;
  void **slot = is_done ? NULL : import_slot(c10_address(), "cudaGetDeviceProperties");
  void *real = slot ? *slot : ours;
  if (real == ours) return is_done;
  real_describer = __extension__(describer *) real;
  if (import_replace(slot, ours)) is_done = true;
  return is_done;
}

uint64_t torch_segment_bound(void) { return own.bound; }

void torch_lengthen_segment(uint64_t bytes) {
  if (!intercept()) return;
  own.wanted = bytes;
  /* If it makes no segment, it has found one with room. */
  own.bound = UINT64_MAX;
}
