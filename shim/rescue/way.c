#include "shim/rescue/way.h"

#include "pool/sleep.h"
#include "shim/base/clock.h"
#include "shim/base/sizes.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/gate.h"
#include "shim/cuda/paging/blind.h"
#include "shim/neighbours/asks.h"
#include "shim/rescue/flush.h"
#include "shim/rescue/rescue.h"

/* The fence behind a process's last call may be recorded only now, and needs this long to pass. */
#define SETTLING (20 * MILLISECOND)
/* The host's room changes, and so does what can move. */
#define OFFER_LASTS CLOCK_SECOND
/* After it has given all that it could, it offers nothing for so long. */
#define SPENT_FOR (5 * CLOCK_SECOND)
#define PUBLISH_INTERVAL (10 * MILLISECOND)

/* State that is reset whenever the process is busy. */
struct rest {
  bool has_no_work;
  bool knows_caches, has_slept;
  uint64_t cached; /* what the frameworks would free */
  uint64_t offer, offer_until;
};

static struct way {
  uint64_t calls, busy_at;
  struct rest rest;
  uint64_t given;
  enum obstacle obstacle;

  enum { NO_ORDER, ORDER_IS_WAITING, ORDER_IS_UNDER_WAY } stage;
  struct order order;
  uint64_t ordered_at, published_at;
  uint64_t held_before;
} ways[DEVICES_MAX];

static bool is_idle(const struct way *way) {
  return way->rest.has_no_work && clock_now() - way->busy_at >= IDLE_AFTER;
}

/* Under fit, the pool knows. Before CUDA 12.5 nothing else can tell. */
static bool has_work(struct device *device) {
  if (device->fits) return !pool_is_at_rest(device->pool);
  for (struct context *context = contexts(); context; context = context->next)
    if (context->id && context->device == device &&
        backend_context_await(context, clock_now() + 5 * MILLISECOND) == STATUS_BUSY)
      return true;
  return false;
}

/* Returns whether the process is busy now. */
static bool observe(struct device *device, struct way *way) {
  uint64_t calls =
      gate_calls() + framework_tensors(device).reports + pool_totals(device->pool).allocations;
  bool is_busy = calls != way->calls || !way->busy_at || rescue_is_under_way() ||
                 capture_is_running() ||
                 (way->rest.has_no_work && device->fits && way->stage != ORDER_IS_UNDER_WAY &&
                  !pool_is_at_rest(device->pool));
  if (!is_busy && !way->rest.has_no_work &&
      (device->fits || clock_now() - way->busy_at >= IDLE_AFTER))
    is_busy = !(way->rest.has_no_work = !has_work(device));
  if (!is_busy) return false;
  way->calls = calls;
  way->busy_at = clock_now();
  way->rest = (struct rest){0};
  return true;
}

static bool may_pause(void) { return DRIVER_HAS(cuCtxRecordEvent) && !work_can_pass_unseen(); }

static bool may_have_caches(const struct way *way) {
  return !way->rest.knows_caches && options.flush == TOGGLE_ON;
}

static void present(struct device *device, struct way *way) {
  struct totals totals = pool_totals(device->pool);
  struct rest *rest = &way->rest;
  struct presence presence = {.offer = totals.held,
                              .host_bytes = pool_host_bytes(device->pool),
                              .given = way->given,
                              .activity = ACTIVITY_BUSY,
                              .obstacle = (uint16_t)way->obstacle,
                              .fits = device->fits,
                              .is_guess = !device->fits && may_have_caches(way)};
  if (is_idle(way)) {
    if (clock_now() >= rest->offer_until) {
      rest->offer = device->fits ? pool_can_give(device->pool, may_pause())
                                 : pool_obtainable(device->pool).idle + rest->cached;
      rest->offer_until = device->fits ? clock_now() + OFFER_LASTS : 0;
    }
    presence.activity = pool_is_asleep(device->pool) ? ACTIVITY_ASLEEP : ACTIVITY_IDLE;
    presence.busy_at = way->busy_at;
    if (!presence.is_guess) presence.offer = lesser(rest->offer, totals.held);
  }
  neighbours_present(&device->card, &presence);
}

static void publish(struct device *device, struct way *way) {
  present(device, way);
  struct counters counters = device_counters(device);
  neighbours_publish(&device->card, &counters);
  way->published_at = clock_now();
}

static void begin(struct way *way, struct order order) {
  way->stage = ORDER_IS_WAITING;
  way->order = order;
  way->ordered_at = clock_now();
  way->held_before = 0;
}

static void answer(struct device *device, struct way *way, enum obstacle obstacle) {
  way->stage = NO_ORDER;
  if (way->order.bytes) {
    way->obstacle = obstacle;
    way->given = minus(way->held_before, pool_totals(device->pool).held);
  }
  bool is_spent = way->order.bytes && (obstacle > OBSTACLE_BUSY || (!obstacle && !way->given));
  way->rest.offer = 0;
  way->rest.offer_until = is_spent ? clock_now() + SPENT_FOR : 0;
  publish(device, way);
  neighbours_answer(&way->order);
}

/* Under fit the empty pages of a cache go without Python's help, but the tensors that were freed
 * since the last allocation keep their contents, and would be copied. */
static bool is_worth_a_flush(struct device *device) {
  struct tensor_totals reported = framework_tensors(device);
  return !device->fits || !reported.framework ||
         minus(reported.reserved, reported.tensors) > device->card.total / 64;
}

static void empty_caches(struct device *device, struct way *way) {
  struct context *context = context_on(device);
  if (context && (may_have_caches(way) || way->rest.cached) && is_worth_a_flush(device))
    (void)flush_frameworks(device->card.ordinal, rescue_make_current, context->handle);
  way->rest.knows_caches = true;
  way->rest.cached = 0;
  (void)device_trim(device->card.ordinal);
  cuda_backend.trim(device);
}

static uint64_t cached_by_frameworks(const struct device *device) {
  const struct requester nobody = {0};
  unsigned loaded = context_on(device) ? objects_frameworks() : 0;
  if (!loaded || !framework_ask(&nobody, "is_running", 0)) return 0;
  uint64_t bytes = 0;
  for (enum framework framework = 0; framework < FRAMEWORKS; framework++) {
    const char *function = framework_traits(framework)->releasable;
    if (function && loaded & FRAMEWORK_BIT(framework))
      bytes += MIB * framework_ask(&nobody, function, (uint64_t)device->card.ordinal);
  }
  return bytes;
}

static void carry_out(struct device *device, struct way *way) {
  way->held_before = pool_totals(device->pool).held;
  if (!way->order.bytes) {
    if (may_have_caches(way)) way->rest.cached = cached_by_frameworks(device);
    way->rest.knows_caches = true;
    answer(device, way, OBSTACLE_NONE);
    return;
  }
  empty_caches(device, way);
  if (device->fits) {
    pool_begin_sleep(device->pool, minus(way->held_before, way->order.bytes));
    way->stage = ORDER_IS_UNDER_WAY;
    return;
  }
  (void)device_compact(device->card.ordinal);
  answer(device, way, OBSTACLE_NO_FIT);
}

static void finish(struct device *device, struct way *way, enum sleep_result result) {
  static const enum obstacle obstacles[] = {[SLEEP_WOKEN] = OBSTACLE_BUSY,
                                            [SLEEP_HOST_FULL] = OBSTACLE_HOST_FULL,
                                            [SLEEP_STUCK] = OBSTACLE_STUCK};
  static atomic_flag said = ATOMIC_FLAG_INIT;
  uint64_t held = pool_totals(device->pool).held;
  log_line(LOG_LEVEL_INFO, "gave up %s of device %d in %s",
           size_text(minus(way->held_before, held)).text, device->card.ordinal,
           time_text(clock_now() - way->ordered_at).text);
  if (result == SLEEP_HOST_FULL)
    log_line(atomic_flag_test_and_set(&said) ? LOG_LEVEL_INFO : LOG_LEVEL_WARN,
             "%s stays on device %d although this process is idle: %s", size_text(held).text,
             device->card.ordinal,
             options.spill.is_auto ? "the host has no room for it"
                                   : "the host, or GPUSHIM_SPILL, has no room for it");
  if (result == SLEEP_WOKEN) way->busy_at = 0;
  (void)observe(device, way);
  answer(device, way, obstacles[result]);
}

bool way_serve(struct device *device) {
  struct way *way = &ways[device->card.ordinal];
  if (way->stage == NO_ORDER) {
    struct order order = neighbours_next_order(&device->card);
    if (!order.key.process) return false;
    begin(way, order);
  }
  if (way->stage == ORDER_IS_WAITING) {
    (void)observe(device, way);
    if (is_idle(way))
      carry_out(device, way);
    else if (!way->order.is_patient || way->busy_at > way->ordered_at + SETTLING)
      answer(device, way, OBSTACLE_BUSY);
  }
  if (way->stage != ORDER_IS_UNDER_WAY) return true;
  enum sleep_result result = pool_continue_sleep(device->pool, may_pause());
  if (result != SLEEP_GOES_ON)
    finish(device, way, result);
  else if (clock_now() - way->published_at >= PUBLISH_INTERVAL)
    publish(device, way);
  return true;
}

void way_tick(struct device *device) {
  struct way *way = &ways[device->card.ordinal];
  pool_tick_sleep(device->pool, observe(device, way));
  present(device, way);
  if (way->stage != NO_ORDER || way->rest.has_slept || !is_idle(way) ||
      clock_now() - way->busy_at < options.sleep_after)
    return;
  way->rest.has_slept = true;
  begin(way, (struct order){.bytes = EVERYTHING});
}
