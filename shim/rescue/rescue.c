#include "shim/rescue/rescue.h"

#include "shim/base/clock.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/observe/trace.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/outcome.h"

/* What a call of unknown size is taken to want from the neighbours: about one context. */
#define UNKNOWN_WANT (512 * MIB)

_Thread_local uint64_t deferred_bytes;

static void engage(struct rescue *rescue) {
  if (rescue->engaged) return;
  rescue->engaged = true;
  rescue->climbing = rescue->has_requester = rescue->has_waiter = rescue->deferred = false;
  rescue->wait_left = options.wait;
}

const struct requester *rescue_requester(struct rescue *rescue) {
  if (!rescue->has_requester) rescue->requester = requester_find();
  rescue->has_requester = true;
  return &rescue->requester;
}

static void make_current(void *handle) { (void)driver_table.cuCtxSetCurrent(handle); }

static bool flush(void *self) {
  struct rescue *rescue = self;
  const struct device *device = rescue->call.device;
  const struct context *context = context_on(device);
  /* A framework's cudaFree would invalidate a capture. */
  if (!context || capture_is_running()) return false;
  return flush_caches(rescue_requester(rescue), device->card.ordinal, rescue->call.bytes,
                      make_current, context->handle);
}

/* The retry is known by its size. During a capture, PyTorch does not make one. */
static bool defer(void *self) {
  struct rescue *rescue = self;
  if (!rescue->call.cached_by_frameworks || capture_is_running()) return false;
  rescue->deferred = deferred_bytes != rescue->call.bytes && rescue_requester(rescue)->retries;
  deferred_bytes = rescue->deferred ? rescue->call.bytes : 0;
  return rescue->deferred;
}

static enum verdict poll_queue(void *self, uint64_t room) {
  struct rescue *rescue = self;
  struct device *device = rescue->call.device;
  uint64_t holds = pool_totals(device->pool).held;
  if (!rescue->has_waiter)
    neighbours_join(&rescue->waiter, &device->card,
                    rescue->call.bytes ? rescue->call.bytes : UNKNOWN_WANT, holds);
  rescue->has_waiter = true;
  rescue->waiter.holds = holds;
  enum verdict verdict = neighbours_poll(&rescue->waiter, room);
  if (verdict == VERDICT_HOLD || (verdict == VERDICT_TRY && rescue->climbing))
    outcome_announce_wait(rescue, room);
  return verdict;
}

/* No neighbour can have that memory yet, and the work ahead of it may be waiting for the host. */
static bool pending_frees_cover(const struct call *call) {
  if (!call->ordered && !call->from_mempool) return false;
  struct totals totals = pool_totals(call->device->pool);
  return call->bytes <= (call->ordered ? totals.pending : totals.forwarded);
}

void rescue_queue_up(struct rescue *rescue) {
  struct device *device = rescue->call.device;
  if (!device ||
      rescue->call.bytes > lesser(device->card.total, pool_settings(device->pool)->limit) ||
      !neighbours_queue_ahead(&device->card))
    return;
  (void)device_trim(device->card.ordinal);
  if (pending_frees_cover(&rescue->call)) return;
  engage(rescue);
  uint64_t start = clock_now();
  while (poll_queue(rescue, pool_card_room(device->pool)) == VERDICT_HOLD &&
         clock_now() - start < options.wait)
    clock_sleep(5 * MILLISECOND);
  uint64_t waited = clock_now() - start;
  /* Not zero, which would mean that waiting is off. */
  rescue->wait_left = greater(minus(options.wait, waited), 1);
  atomic_fetch_add(&device->waited_ns, waited);
  trace_step(device->card.ordinal, step_name(STEP_WAIT), start, start + waited, 0);
}

static bool start_climbing(struct rescue *rescue) {
  struct call *call = &rescue->call;
  if (!call->device) call->device = stream_device(call->stream);
  if (!call->device) return false;
  if (call->for_host) {
    (void)pool_card_room(call->device->pool);
    if (!pool_is_crowded(call->device->pool)) return false;
  }
  ladder_start(&rescue->ladder, call->device->pool,
               (struct demand){.bytes = call->bytes,
                               .ordered = call->ordered,
                               .from_mempool = call->from_mempool,
                               .spillable = call->spillable,
                               .outer = {.self = rescue,
                                         .flush = options.flush == TOGGLE_ON ? flush : NULL,
                                         .defer = defer,
                                         .poll_queue = poll_queue,
                                         .wait = rescue->wait_left}});
  outcome_note_start(rescue);
  return rescue->climbing = true;
}

bool rescue_climb(struct rescue *rescue, CUresult result) {
  engage(rescue);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && (rescue->climbing || start_climbing(rescue)) &&
      ladder_next(&rescue->ladder, &rescue->effort))
    return true;
  if (rescue->has_waiter) neighbours_leave(&rescue->waiter);
  if (rescue->climbing) outcome_report(rescue, ladder_finish(&rescue->ladder), result);
  return false;
}
