#include "shim/lifetime.h"

#include "shim/base/clock.h"
#include "shim/base/thread.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/context.h"
#include "shim/cuda/mempool.h"
#include "shim/explain/explain.h"
#include "shim/frameworks/callers.h"
#include "shim/frameworks/objects.h"
#include "shim/neighbours/neighbours.h"
#include "shim/observe/stats.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"
#include "shim/rescue/flush.h"
#include "shim/start.h"

#include <stdlib.h>

#define PUBLISH_INTERVAL (80 * MILLISECOND)
/* A tick is short, unless the driver keeps it waiting behind a call of the program's. */
#define EXIT_PATIENCE (500 * MILLISECOND)

/* For the thread to wake up and write the files. */
#define HANDOVER_PATIENCE CLOCK_SECOND

static atomic_bool has_thread, has_exit_handler, exiting, ticking, thread_must_finish;

static void make_room(struct device *device) {
  (void)cache_release(&device->pool.cache, UINT64_MAX, 0);
  (void)pool_trim_arena(&device->pool, 0);
  CUstreamCaptureMode mode = capture_relax();
  memory_pools_trim(device);
  capture_restore(mode);
}

static void tick(struct device *device, bool publishing) {
  struct pool *pool = &device->pool;
  if (atomic_exchange(&device->shed_owed, false)) pool_shed(pool);
  pool_tick(pool);
  if (!publishing) return;
  if (neighbours_waiting(&device->card)) make_room(device);
  device_publish(device);
}

static void finish(bool with_counters) {
  explain_finish();
  if (with_counters) {
    stats_write(STATS_EXIT);
    for (struct device *device = devices(); device; device = device->next) device_publish(device);
  }
  neighbours_finish();
  trace_close();
}

static void *tick_until_exit(void *unused) {
  uint64_t published = 0;
  while (true) {
    clock_sleep(pool_tick_interval(options.idle));
    ticking = true;
    if (exiting) break;
    bool publishing = clock_now() - published >= PUBLISH_INTERVAL;
    if (publishing) published = clock_now();
    for (struct device *device = devices(); device; device = device->next) tick(device, publishing);
    ticking = false;
    trace_tick();
  }
  ticking = false;
  if (thread_must_finish) finish(true);
  thread_must_finish = false;
  return unused;
}

static void await_clear(const atomic_bool *flag, uint64_t patience) {
  for (uint64_t deadline = clock_now() + patience; *flag && clock_now() < deadline;)
    clock_sleep(100 * MICROSECOND);
}

/* Registered after the driver has started, so it runs while the driver still works. */
static void at_exit(void) {
  if (shim_state != SHIM_ACTIVE) return;
  /* A signal handler that calls exit may have interrupted this thread while it held any lock. */
  bool interrupted = stack_has_reentered();
  thread_must_finish = interrupted && has_thread;
  exiting = true;
  for (struct device *device = devices(); device; device = device->next)
    device->pool.stopping = true;
  if (interrupted) {
    await_clear(&thread_must_finish, HANDOVER_PATIENCE);
  } else {
    contexts_finish_postponed();
    await_clear(&ticking, EXIT_PATIENCE);
    /* A tick that is stuck may hold the locks that the counters need. */
    finish(!ticking);
  }
}

void lifetime_watch(void) {
  if (!atomic_exchange(&has_exit_handler, true) && atexit(at_exit) != 0) has_exit_handler = false;
  /* Without the handler, nothing would keep the thread out of a driver that is shutting down. */
  if (!has_exit_handler || atomic_exchange(&has_thread, true)) return;
  if (thread_start("gpushim", tick_until_exit, NULL)) return;
  has_thread = false;
  log_line(LOG_LEVEL_INFO, "no background thread: idle memory goes back only when it is needed");
}
