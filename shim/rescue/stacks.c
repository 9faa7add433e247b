#include "shim/rescue/stacks.h"

#include "shim/base/clock.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/paging/pause.h"

#define REST_TIMEOUT (50 * MILLISECOND)

enum { DEFAULT_STACK = 1024, LIMITS_MAX = 64 };

/* A record of a context keeps its place here; `id` tells whether it still is the same context. */
static struct limit {
  const struct context *_Atomic context;
  _Atomic uint64_t id, bytes;
} limits[LIMITS_MAX];

/* Null if the table is full. */
static struct limit *limit_of(const struct context *context) {
  for (struct limit *limit = limits; limit < limits + LIMITS_MAX; limit++) {
    const struct context *owner = NULL;
    if (atomic_compare_exchange_strong(&limit->context, &owner, context) || owner == context)
      return limit;
  }
  return NULL;
}

void stacks_note_limit(const struct context *context, size_t bytes) {
  struct limit *limit = limit_of(context);
  if (!limit) return;
  limit->bytes = bytes;
  limit->id = context->id;
}

/* Whether the stacks are larger than the program set them. With `shrink` it also shrinks them, and
 * is true only if that worked. */
static bool has_excess(struct context *context, bool shrink) {
  const struct limit *limit = limit_of(context);
  struct context_scope scope;
  if (!limit || context_enter(context, SCOPE_CURRENT | SCOPE_NO_WAIT, &scope) != CUDA_SUCCESS)
    return false;
  size_t wanted = limit->id == context->id ? limit->bytes : DEFAULT_STACK, actual = 0;
  /* The driver rounds a size up a little. */
  bool found = driver_table.cuCtxGetLimit(&actual, CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS &&
               actual > round_up(wanted, DEFAULT_STACK);
  if (found && shrink)
    found = driver_table.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, wanted) == CUDA_SUCCESS;
  context_leave(&scope);
  return found;
}

/* Setting the size waits for the context, with no deadline. In a pause there is nothing to wait
 * for. */
bool stacks_shrink(struct context *context) {
  if (!has_excess(context, false) || pause_begin(clock_now() + REST_TIMEOUT) != STATUS_OK)
    return false;
  bool shrank = false;
  if (capture_begin_exclusion(context)) {
    shrank = has_excess(context, true);
    capture_end_exclusion(context);
  }
  pause_end();
  return shrank;
}
