#include "shim/cuda/paging/pause.h"

#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/gate.h"
#include "shim/cuda/paging/work.h"

/* With the gate closed, other threads stand still. So the wait for what was queued meanwhile takes
 * at most this long, or as long as the pause has been waited for already. */
#define CLOSED_WAIT (50 * MILLISECOND)
#define LEAST_WAIT MILLISECOND
/* After a wait has timed out, waits last only LEAST_WAIT for BACKOFF times as long as it took. */
enum { BACKOFF = 4 };

static _Atomic uint64_t impatient_until;

bool (*pause_is_amid_collective)(void);

/* Before CUDA 12.5 there is no event for a whole context. */
static int await_streams(uint64_t deadline) {
  int status = STATUS_OK;
  for (struct device *device = devices(); device && status == STATUS_OK; device = device->next)
    status = pool_await_work(device->pool, deadline);
  return status;
}

/* A collective's kernels on other cards may be waiting for the one that this thread is about to
 * launch. */
static bool would_wait_for_itself(void) {
  return devices() && devices()->next && pause_is_amid_collective();
}

static int await_contexts(uint64_t deadline) {
  int status = STATUS_OK;
  for (struct context *context = contexts(); context && status == STATUS_OK;
       context = context->next)
    if (context->id) status = backend_context_await(context, deadline);
  if (status != STATUS_OK && status != STATUS_BUSY && !capture_is_running())
    status = await_streams(deadline);
  return status == STATUS_OK || status == STATUS_BUSY ? status : STATUS_DECLINED;
}

/* A capture that begins now queues nothing until the gate opens, and the copies are made in relaxed
 * mode. A context that is created now has no work. */
int pause_begin(uint64_t deadline) {
  if (work_can_pass_unseen() || !contexts_find_primaries()) return STATUS_DECLINED;
  uint64_t start = clock_now();
  bool patient = start >= impatient_until && !would_wait_for_itself();
  deadline = patient ? greater(deadline, start + LEAST_WAIT) : start + LEAST_WAIT;
  int status = STATUS_BUSY;
  do {
    status = await_contexts(deadline);
    if (status != STATUS_OK) break;
    uint64_t soon =
        clock_now() + (patient ? greater(CLOSED_WAIT, clock_now() - start) : LEAST_WAIT);
    bool closed = gate_close(soon);
    status = closed ? await_contexts(soon) : STATUS_BUSY;
    if (closed && status != STATUS_OK) gate_open();
  } while (status == STATUS_BUSY && clock_now() < deadline);
  if (status == STATUS_BUSY && patient)
    impatient_until = clock_now() + BACKOFF * (clock_now() - start);
  return status;
}

void pause_end(void) { gate_open(); }
