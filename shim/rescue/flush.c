#include "shim/rescue/flush.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/rescue/callbacks.h"

#define TIMEOUT (2 * CLOCK_SECOND)
#define BACKOFF_TIMEOUT (CLOCK_SECOND / 10)

struct cache_flush {
  enum framework framework; /* FRAMEWORK_NONE stands for the reclaim callbacks */
  const char *function;     /* of script.py, or null for empty_without_gil */
  int device;
  uint64_t bytes;
  void (*enter)(void *);
  void *argument;
  unsigned answer; /* 0 if nothing was asked */
};

static void empty_cache(void *data) {
  struct cache_flush *flush = data;
  if (flush->enter) flush->enter(flush->argument);
  if (!flush->framework)
    flush->answer = callbacks_run(flush->device, flush->bytes);
  else if (!flush->function)
    flush->answer = framework_traits(flush->framework)->empty_without_gil();
  else
    flush->answer = python_call(flush->function, (uint64_t)flush->device);
}

/* Returns whether the task may have freed memory. */
static bool report(const struct task *task) {
  const struct cache_flush *flush = task->data;
  const char *name = flush->framework ? framework_name(flush->framework) : "a reclaim callback";
  if (flush->answer) log_line(LOG_LEVEL_DEBUG, "flush: asked %s to free memory", name);
  if (task->state == TASK_LATE) log_line(LOG_LEVEL_INFO, "flush: %s did not finish in time", name);
  return flush->answer || (task->state == TASK_LATE && task->progressed);
}

static struct task task_for(struct cache_flush *flush) {
  static struct task_slot slots[FRAMEWORKS];
  return (struct task){
      &slots[flush->framework],          empty_cache, flush, sizeof *flush, .timeout = TIMEOUT,
      .backoff_timeout = BACKOFF_TIMEOUT};
}

static bool flush_others(const struct requester *requester, bool callbacks, int device,
                         uint64_t bytes, bool (*needs_no_gil)(void), void (*enter)(void *),
                         void *argument) {
  if (task_is_this_thread()) return false;
  KEEP_ERRNO;
  unsigned frameworks =
      objects_frameworks() & ~requester->allocators & ~FRAMEWORK_BIT(requester->framework);
  for (enum framework cache = 0; cache < FRAMEWORKS; cache++)
    if (!framework_traits(cache)->empty) frameworks &= ~FRAMEWORK_BIT(cache);
  unsigned caches = callbacks ? FRAMEWORK_BIT(FRAMEWORK_NONE) : 0;
  if (!frameworks && !caches) return false;

  enum gil gil = python_gil(requester->from_binding);
  if (gil == GIL_RELEASABLE && !bytes) gil = GIL_KEPT;
  if (gil == GIL_NOT_HELD || gil == GIL_RELEASABLE) caches |= frameworks;
  for (enum framework cache = 0; gil == GIL_KEPT && cache < FRAMEWORKS; cache++)
    if (framework_traits(cache)->empty_without_gil && needs_no_gil && needs_no_gil())
      caches |= frameworks & FRAMEWORK_BIT(cache);
  if (gil == GIL_KEPT && frameworks & ~caches)
    log_line(LOG_LEVEL_INFO, "flush: a framework was left out, because %s holds the GIL",
             requester->library);

  struct cache_flush flushes[FRAMEWORKS];
  struct task tasks[FRAMEWORKS];
  size_t count = 0;
  for (enum framework cache = 0; cache < FRAMEWORKS; cache++) {
    if (!(caches & FRAMEWORK_BIT(cache))) continue;
    const char *function = gil == GIL_KEPT ? NULL : framework_traits(cache)->empty;
    flushes[cache] = (struct cache_flush){cache, function, device, bytes, enter, argument, 0};
    tasks[count++] = task_for(&flushes[cache]);
  }
  python_run_tasks(gil, tasks, count);
  bool freed = false;
  for (size_t i = 0; i < count; i++) freed |= report(&tasks[i]);
  return freed;
}

bool flush_caches(const struct requester *requester, int device, uint64_t bytes,
                  bool (*needs_no_gil)(void), void (*enter)(void *), void *argument) {
  return flush_others(requester, callbacks_exist(), device, bytes, needs_no_gil, enter, argument);
}

bool flush_frameworks(int device, void (*enter)(void *), void *argument) {
  /* Nobody waits for these helpers, so the program could end under them. The question also sees to
   * it that the script's exit handler is in place. */
  const struct requester nobody = {0};
  return objects_frameworks() && framework_ask(&nobody, "is_running", 0) &&
         flush_others(&nobody, false, device, 0, NULL, enter, argument);
}

void flush_progress(void) { task_progress(); }

void flush_after_fork(void) {
  tasks_after_fork();
  callbacks_after_fork();
}
