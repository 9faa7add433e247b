#include "shim/cuda/paging/timers.h"

#include "shim/base/scope.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/context.h"
#include "shim/cuda/gate.h"

#include <stdlib.h>

enum { BATCH = 32 };

struct timer {
  CUevent start, end;
  struct timer *next, *next_spare;
};

static void give(struct timers *timers, struct timer *timer, bool is_new) {
  SCOPED_LOCK(&timers->lock);
  if (is_new) {
    timer->next = timers->all;
    timers->all = timer;
  }
  timer->next_spare = timers->spare;
  timers->spare = timer;
}

static struct timer *take(struct timers *timers) {
  SCOPED_LOCK(&timers->lock);
  struct timer *timer = timers->spare;
  if (timer) timers->spare = timer->next_spare;
  return timer;
}

static bool create(struct timers *timers) {
  struct timer *timer = calloc(1, sizeof *timer);
  if (timer && driver_table.cuEventCreate(&timer->start, CU_EVENT_DEFAULT) == CUDA_SUCCESS) {
    if (driver_table.cuEventCreate(&timer->end, CU_EVENT_DEFAULT) == CUDA_SUCCESS) {
      give(timers, timer, true);
      return true;
    }
    (void)driver_table.cuEventDestroy_v2(timer->start);
  }
  free(timer);
  return false;
}

/* Another thread inside the gate could keep cuEventCreate waiting. */
static void create_batch(struct timers *timers) {
  for (int i = 0; i < BATCH && !gate_has_call_on(NULL) && create(timers); i++) continue;
}

void timers_prepare(struct timers *timers, bool wanted) {
  while (timers->all) {
    struct timer *timer = timers->all;
    timers->all = timer->next;
    free(timer);
  }
  timers->spare = NULL;
  if (wanted) create_batch(timers);
}

static struct timer *take_or_create(struct context *context) {
  struct timer *timer = take(&context->timers);
  struct context_scope scope;
  if (timer || context_enter(context, SCOPE_CURRENT | SCOPE_NO_WAIT, &scope) != CUDA_SUCCESS)
    return timer;
  create_batch(&context->timers);
  context_leave(&scope);
  return take(&context->timers);
}

static int record(struct queue queue, struct timer *timer, CUevent event) {
  int status = cuda_backend.event_record(queue, event);
  if (status != STATUS_OK) give(&((struct context *)queue.context)->timers, timer, false);
  return status;
}

int timer_start(struct queue queue, void **timer) {
  struct timer *taken = take_or_create(queue.context);
  int status = taken ? record(queue, taken, taken->start) : STATUS_DECLINED;
  if (status == STATUS_OK) *timer = taken;
  return status;
}

int timer_stop(struct queue queue, void *timer) {
  return record(queue, timer, ((struct timer *)timer)->end);
}

int timer_read(struct queue queue, void *timer, uint64_t *ns) {
  struct context *context = queue.context;
  struct timer *pair = timer;
  struct context_scope scope;
  float ms = 0;
  CUresult result = context_enter(context, SCOPE_NO_WAIT, &scope);
  if (result == CUDA_SUCCESS) {
    result = driver_table.cuEventElapsedTime(&ms, pair->start, pair->end);
    if (result != CUDA_ERROR_NOT_READY) give(&context->timers, pair, false);
    context_leave(&scope);
  }
  if (result == CUDA_SUCCESS) *ns = ms > 0 ? (uint64_t)((double)ms * (double)MILLISECOND) : 0;
  return result == CUDA_ERROR_NOT_READY ? STATUS_BUSY : (int)result;
}
