/* The hook on MAX's allocation of a buffer, for programs that link it and those that look it up. */
#pragma once

#include "shim/rescue/rescue.h"

/* The address to give `caller` for one that dlsym has found. Null if it is only our export. */
void *max_swap(void *address, const void *caller);

/* Whether this refusal by the driver goes to MAX as it is, since the hook will ask again. */
bool max_takes_refusal(struct device *device);

/* rescue_again, for a call by which MAX gets its memory. */
static inline bool rescue_again_unless_max(struct rescue *rescue, CUresult result) {
  bool taken = result == CUDA_ERROR_OUT_OF_MEMORY && max_takes_refusal(rescue->call.device);
  return rescue_again(rescue, taken ? CUDA_ERROR_NOT_READY : result);
}
