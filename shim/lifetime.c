#include "shim/lifetime.h"

#include "shim/base/thread.h"
#include "shim/base/wait.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/gate.h"
#include "shim/cuda/paging/mover.h"
#include "shim/cuda/paging/work.h"
#include "shim/explain/explain.h"
#include "shim/frameworks/objects.h"
#include "shim/neighbours/asks.h"
#include "shim/observe/stats.h"
#include "shim/observe/trace.h"
#include "shim/observe/watch.h"
#include "shim/options/options.h"
#include "shim/rescue/idle.h"
#include "shim/rescue/outcome.h"
#include "shim/rescue/way.h"
#include "shim/start.h"

#include <stdlib.h>

#define PUBLISH_INTERVAL (80 * MILLISECOND)
/* The time between the trace's samples, while pages move. */
#define SAMPLE_INTERVAL (4 * MILLISECOND)
/* A tick is short, unless the driver keeps it waiting behind a call of the program's. */
#define TICK_TIMEOUT (500 * MILLISECOND)
/* How long an interrupted exit waits for the background thread to write the files. */
#define HANDOVER_TIMEOUT CLOCK_SECOND

static atomic_bool has_thread, has_exit_handler, exiting, has_failed;
static atomic_uint ticking, thread_must_finish;

static void make_room(struct device *device) {
  /* Under fit, the host's spare memory and copies are what makes the next move quick. */
  (void)(device->fits ? device_trim : device_compact)(device->card.ordinal);
  if (device->fits) (void)pool_compact(device->pool, UINT64_MAX, clock_now() + 20 * MILLISECOND);
  CUstreamCaptureMode mode = capture_relax();
  mempools_trim(device);
  capture_restore(mode);
  if (!exiting) idle_flush(device);
}

static void tick(struct device *device, bool publishing) {
  if (atomic_exchange(&device->shed_owed, false)) pool_shed(device->pool);
  pool_tick(device->pool);
  if (!publishing) return;
  if (neighbours_waiting(&device->card)) make_room(device);
  if (!exiting) idle_drain_cache(device);
  if (!exiting) way_tick(device);
  publish_counters(device);
  outcome_warn_if_slow(device);
  if (!exiting) outcome_sample_card(device);
}

static void finish(bool with_counters) {
  if (with_counters) series_explain_overdue(true);
  if (has_failed) explain_finish();
  if (with_counters) {
    for (struct device *device = devices(); device; device = device->next) {
      pool_collect_waits(device->pool);
      (void)watch_paging(device);
    }
    stats_write(STATS_EXIT);
    for (struct device *device = devices(); device; device = device->next) {
      publish_counters(device);
      outcome_report_cost(device);
    }
  }
  neighbours_finish();
  trace_close();
}

static void clear(atomic_uint *flag) {
  *flag = false;
  if (exiting) wake_all(flag);
}

/* Sleeps until the next tick, and wakes in between for the trace's samples and to make way. */
static void rest(void) {
  uint64_t end = clock_now() + pool_tick_interval(options.idle);
  bool may_be_asked = true;
  for (uint64_t left = 0; !exiting && (left = minus(end, clock_now()));) {
    bool is_paging = false;
    bool is_serving = false;
    ticking = true;
    for (struct device *device = devices(); device && !exiting; device = device->next) {
      is_paging |= watch_paging(device);
      is_serving |= may_be_asked && way_serve(device);
    }
    clear(&ticking);
    if (is_paging) left = lesser(left, SAMPLE_INTERVAL);
    may_be_asked = neighbours_listen(is_serving ? lesser(left, WAY_INTERVAL) : left) || is_serving;
  }
}

static void *tick_until_exit(void *unused) {
  uint64_t published = 0;
  while (true) {
    rest();
    ticking = true;
    if (exiting) break;
    bool publishing = clock_now() - published >= PUBLISH_INTERVAL;
    if (publishing) published = clock_now();
    for (struct device *device = devices(); device; device = device->next) tick(device, publishing);
    if (publishing) series_explain_overdue(false);
    clear(&ticking);
    trace_tick();
    gate_lighten();
  }
  clear(&ticking);
  if (thread_must_finish) finish(true);
  clear(&thread_must_finish);
  return unused;
}

/* Registered after the driver has started, so it runs while the driver still works. */
static void at_exit(int status, void *unused) {
  (void)unused;
  if (shim_state != SHIM_ACTIVE) return;
  has_failed = status != 0;
  /* A signal handler that calls exit may have interrupted this thread while it held any lock. */
  bool interrupted = stack_has_reentered();
  thread_must_finish = interrupted && has_thread;
  exiting = true;
  for (struct device *device = devices(); device; device = device->next) pool_stop(device->pool);
  movers_exit();
  if (interrupted) {
    (void)wait_while(&thread_must_finish, true, clock_now() + HANDOVER_TIMEOUT);
  } else {
    contexts_finish_postponed();
    work_look_for_fault();
    /* A tick that is stuck may hold the locks that the counters need. */
    finish(wait_while(&ticking, true, clock_now() + TICK_TIMEOUT));
  }
}

void lifetime_watch(void) {
  outcome_watch_python();
  if (!atomic_exchange(&has_exit_handler, true) && on_exit(at_exit, NULL) != 0)
    has_exit_handler = false;
  /* Without the handler, nothing would keep the thread out of a driver that is shutting down. */
  if (!has_exit_handler || atomic_exchange(&has_thread, true)) return;
  if (thread_start("gpushim", tick_until_exit, NULL)) return;
  has_thread = false;
  log_line(LOG_LEVEL_INFO, "no background thread: idle memory goes back only when it is needed");
}
