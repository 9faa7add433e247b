#include "shim/rescue/rescue.h"

#include "shim/base/clock.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/stream.h"
#include "shim/frameworks/framework.h"
#include "shim/observe/trace.h"
#include "shim/rescue/cover.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/outcome.h"
#include "shim/rescue/stacks.h"

/* What a call of unknown size is taken to want from the neighbours: about one context. */
#define UNKNOWN_WANT (512 * MIB)

static atomic_uint engaged_count;

bool rescue_is_under_way(void) { return engaged_count; }

/* What is left of GPUSHIM_WAIT. At least 1 ns, since zero would mean that waiting is off. */
static uint64_t wait_after(uint64_t waited) {
  return options.wait ? greater(minus(options.wait, waited), 1) : 0;
}

static void note_wait(struct rescue *rescue, uint64_t ns) {
  if (!rescue->call.cached_by_frameworks || !ns) return;
  series.eventful = true;
  series.waited += ns;
}

static void engage(struct rescue *rescue) {
  if (rescue->engaged) return;
  rescue->engaged = true;
  rescue->climbing = rescue->has_requester = rescue->has_waiter = rescue->deferred = false;
  rescue->knows_retry = false;
  rescue->waiter = (struct waiter){0};
  rescue->appeal = (struct appeal){0};
  rescue->stranded = rescue->garbage = 0;
  rescue->wait_left = wait_after(rescue->call.cached_by_frameworks ? series.waited : 0);
  engaged_count++;
}

const struct requester *rescue_requester(struct rescue *rescue) {
  if (!rescue->has_requester) rescue->requester = requester_find();
  rescue->has_requester = true;
  return &rescue->requester;
}

void rescue_make_current(void *handle) { (void)driver_table.cuCtxSetCurrent(handle); }

/* Whether a framework's cache is asking. During a capture, PyTorch makes no retry. */
static bool is_from_cache(struct rescue *rescue) {
  return rescue->call.cached_by_frameworks && !capture_is_running() &&
         rescue_requester(rescue)->retries;
}

static bool will_retry(struct rescue *rescue) {
  if (rescue->knows_retry) return rescue->will_retry;
  rescue->knows_retry = true;
  if (!is_from_cache(rescue)) return rescue->will_retry = false;
  struct attempt attempt = {rescue_requester(rescue), series.failures};
  const struct framework_traits *traits = framework_traits(attempt.requester->framework);
  return rescue->will_retry = traits->will_retry ? traits->will_retry(&attempt) : !attempt.earlier;
}

enum readiness rescue_readiness(struct rescue *rescue) {
  if (!series.knows_readiness) series.readiness = framework_readiness(rescue_requester(rescue));
  series.eventful = series.knows_readiness = true;
  return series.readiness;
}

static bool flush(void *self) {
  struct rescue *rescue = self;
  int ordinal = rescue->call.device->card.ordinal;
  struct context *context = context_on(rescue->call.device);
  /* A framework's cudaFree would invalidate a capture. */
  if (!context || capture_is_running()) return false;
  const struct requester *requester = rescue_requester(rescue);
  bool freed = flush_caches(requester, ordinal, rescue->call.bytes, cache_has_only_own_segments,
                            rescue_make_current, context->handle);
  /* The stacks shrink only on a last try, whose error would otherwise reach the program. */
  return (!will_retry(rescue) && stacks_shrink(context)) || freed;
}

static bool defer(void *self) {
  struct rescue *rescue = self;
  return rescue->deferred = will_retry(rescue);
}

/* The ladder gets here only if it has not deferred. */
static uint64_t stranded(void *self, uint64_t room) {
  struct rescue *rescue = self;
  return rescue->stranded = is_from_cache(rescue) ? cover_bytes(rescue, room) : 0;
}

/* A neighbour's caches are taken only under GPUSHIM_WAIT or --fit: their owner works bare, and may
 * not once they are gone. A call that cannot spill asks only if the offers cover all that it
 * lacks. */
static bool ask(void *self, uint64_t wanted, uint64_t room) {
  struct rescue *rescue = self;
  struct device *device = rescue->call.device;
  struct appeal *appeal = &rescue->appeal;
  if (appeal_is_open(appeal)) {
    neighbours_claim(&rescue->waiter, &device->card, rescue->waiter.wanted);
    return appeal_poll(appeal);
  }
  if (wanted && room >= plus(wanted, DRIVERS_MARGIN)) return false;
  bool can_spill = rescue->call.spillable && pool_settings(device->pool)->spill;
  appeal->takes_caches = options.wait || device->fits;
  appeal->needs_all = wanted && !can_spill;
  appeal->is_patient = !can_spill && !options.wait;
  return appeal_begin(appeal, &device->card, &rescue->waiter, wanted ? wanted : UNKNOWN_WANT,
                      wanted ? minus(wanted, room) : UNKNOWN_WANT);
}

static void leave_neighbours(struct rescue *rescue) {
  ask_withdraw(&rescue->appeal.ask);
  if (rescue->waiter.serial) neighbours_leave(&rescue->waiter);
}

static enum verdict poll_queue(void *self, uint64_t room) {
  struct rescue *rescue = self;
  struct device *device = rescue->call.device;
  uint64_t holds = pool_totals(device->pool).held;
  if (!rescue->has_waiter) {
    leave_neighbours(rescue);
    neighbours_join(&rescue->waiter, &device->card,
                    rescue->call.bytes ? rescue->call.bytes : UNKNOWN_WANT, holds);
  }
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
         clock_now() - start < rescue->wait_left)
    clock_sleep(5 * MILLISECOND);
  uint64_t waited = clock_now() - start;
  rescue->wait_left = greater(minus(rescue->wait_left, waited), 1);
  note_wait(rescue, waited);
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
                                         .ask = ask,
                                         .poll_queue = poll_queue,
                                         .stranded = stranded,
                                         .wait = rescue->wait_left}});
  outcome_note_start(rescue);
  return rescue->climbing = true;
}

static uint64_t room_for(struct device *device, uint64_t on_card) {
  return lesser(on_card, pool_obtainable(device->pool).under_limit);
}

/* Eight cards' worth leaves addresses for the segments of all streams. */
static void lengthen_segment(const struct call *call, enum framework framework) {
  void (*lengthen)(uint64_t) = framework_traits(framework)->lengthen_segment;
  const struct pool_settings *settings = pool_settings(call->device->pool);
  if (lengthen && settings->spill && call_takes_pages(call))
    lengthen(greater(settings->total + lesser(settings->spill, 7 * settings->total), options.card));
}

static void fail(struct rescue *rescue, const struct ladder_report *report) {
  const struct call *call = &rescue->call;
  enum framework framework = rescue_requester(rescue)->framework;
  struct failed_call failed = {*call,
                               framework,
                               *report,
                               .whole = series.asked,
                               .free = pool_card_room(call->device->pool),
                               .live = pool_totals(call->device->pool).live};
  if (rescue->deferred || (call->cached_by_frameworks && framework_traits(framework)->shrinks)) {
    lengthen_segment(call, framework);
    series_await_sequel(&failed);
    return;
  }
  if (is_from_cache(rescue) && !pool_settings(call->device->pool)->spill) {
    failed.readiness = rescue_readiness(rescue);
    failed.stranded = cover_stranded(rescue, room_for(call->device, failed.free));
  }
  if (call->cached_by_frameworks) series_end();
  outcome_report_failure(&failed);
}

/* A search for a batch size waits for an error that host memory keeps from it. Asking takes the
 * GIL, so that is done only as the job first outgrows the card. */
static void look_for_a_search(struct rescue *rescue) {
  enum { LOOKS_MAX = 4 };
  static atomic_uint looks[DEVICES_MAX];
  struct device *device = rescue->call.device;
  atomic_uint *made = &looks[device->card.ordinal];
  if (*made >= LOOKS_MAX || !pool_settings(device->pool)->spill || !is_from_cache(rescue)) return;
  enum readiness readiness = framework_readiness(rescue_requester(rescue));
  if (readiness == READINESS_READY) device->has_searched = true;
  *made = readiness == READINESS_READY || readiness == READINESS_NONE ? LOOKS_MAX : *made + 1;
}

static void finish(struct rescue *rescue, CUresult result) {
  const struct ladder_report *report = ladder_finish(&rescue->ladder);
  note_wait(rescue, report->steps[STEP_WAIT].duration);
  if (!report->steps[STEP_SPILL].recovered) rescue->stranded = 0;
  outcome_report(rescue, report, result);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail(rescue, report);
  if (result == CUDA_SUCCESS && rescue->effort == EFFORT_SPILL) look_for_a_search(rescue);
  if (result != CUDA_SUCCESS || !rescue->stranded) return;
  series.eventful = true;
  series.stranded = rescue->stranded;
  series.garbage = rescue->garbage;
  series.device = rescue->call.device;
  series.framework = rescue->requester.framework;
}

CUresult rescue_refuse(struct rescue *rescue) {
  engage(rescue);
  leave_neighbours(rescue);
  rescue->deferred = will_retry(rescue);
  fail(rescue, &(struct ladder_report){0});
  engaged_count--;
  return CUDA_ERROR_OUT_OF_MEMORY;
}

void rescue_end_series(void) {
  if (series.most) series_resume(0);
  if (series.stranded) cover_finish(&series);
  series_end();
}

bool rescue_climb(struct rescue *rescue, CUresult result) {
  engage(rescue);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && (rescue->climbing || start_climbing(rescue)) &&
      ladder_next(&rescue->ladder, &rescue->effort))
    return true;
  leave_neighbours(rescue);
  if (rescue->climbing) finish(rescue, result);
  engaged_count--;
  return false;
}
