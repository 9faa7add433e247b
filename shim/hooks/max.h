/* The hook on the function by which MAX, Mojo's runtime, allocates a buffer. It serves programs
 * that link MAX, and those that look the function up with dlsym. */
#pragma once

#include "shim/rescue/rescue.h"

/* What dlsym should give `caller` in place of the `address` that it found: a hook, or `address`
 * itself. Null if it found only our own export, and MAX is not loaded. */
void *max_swap(void *address, const void *caller);

/* Whether an out-of-memory result should skip the ladder and go straight to MAX, because this
 * thread is in an attempt that the hook will repeat. If so, notes the `device` that was full. */
bool max_takes_refusal(struct device *device);

/* rescue_again for the calls by which MAX gets its memory: false if max_takes_refusal. */
static inline bool rescue_again_unless_max(struct rescue *rescue, CUresult result) {
  bool taken = result == CUDA_ERROR_OUT_OF_MEMORY && max_takes_refusal(rescue->call.device);
  return rescue_again(rescue, taken ? CUDA_ERROR_NOT_READY : result);
}
