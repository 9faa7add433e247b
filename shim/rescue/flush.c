#include "shim/rescue/flush.h"

#include "shim/base/clock.h"
#include "shim/base/log.h"
#include "shim/base/scope.h"
#include "shim/frameworks/objects.h"
#include "shim/frameworks/python.h"
#include "shim/rescue/callbacks.h"

#define TIMEOUT (2 * CLOCK_SECOND)
#define BACKOFF_TIMEOUT (CLOCK_SECOND / 10)

struct cache_flush {
  enum framework framework; /* FRAMEWORK_NONE stands for the reclaim callbacks */
  int device;
  uint64_t bytes;
  void (*enter)(void *);
  void *argument;
  bool pause_collector;
  bool asked; /* the result */
};

static void empty_cache(void *data) {
  static const char *const functions[FRAMEWORKS] = {[FRAMEWORK_TORCH] = "empty_torch",
                                                    [FRAMEWORK_CUPY] = "empty_cupy",
                                                    [FRAMEWORK_NUMBA] = "empty_numba"};
  struct cache_flush *flush = data;
  if (flush->enter) flush->enter(flush->argument);
  flush->asked = flush->framework ? python_call(functions[flush->framework],
                                                (uint64_t)flush->device, flush->pause_collector)
                                  : callbacks_run(flush->device, flush->bytes);
}

/* Returns whether the task may have freed memory. */
static bool report(const struct task *task) {
  const struct cache_flush *flush = task->data;
  const char *name = flush->framework ? framework_name(flush->framework) : "a reclaim callback";
  if (flush->asked) log_line(LOG_LEVEL_DEBUG, "flush: asked %s to free memory", name);
  if (task->state == TASK_LATE) log_line(LOG_LEVEL_INFO, "flush: %s did not finish in time", name);
  return flush->asked || (task->state == TASK_LATE && task->progressed);
}

bool flush_caches(const struct requester *requester, int device, uint64_t bytes,
                  void (*enter)(void *), void *argument) {
  if (task_is_this_thread()) return false;
  KEEP_ERRNO;
  unsigned frameworks =
      objects_frameworks() & ~requester->allocators & ~FRAMEWORK_BIT(requester->framework);
  unsigned caches = callbacks_exist() ? FRAMEWORK_BIT(FRAMEWORK_NONE) : 0;
  if (!frameworks && !caches) return false;

  enum gil gil = python_gil(requester->from_binding);
  if (gil == GIL_RELEASABLE && !bytes) gil = GIL_KEPT;
  if (gil == GIL_NOT_HELD || gil == GIL_RELEASABLE) caches |= frameworks;
  if (gil == GIL_KEPT && frameworks)
    log_line(LOG_LEVEL_INFO, "flush: no framework was asked, because %s holds the GIL",
             requester->library);
  /* A tensor's finaliser takes the lock that PyTorch's allocator holds while it asks. */
  bool holds_locks =
      gil == GIL_RELEASABLE || requester->allocators & FRAMEWORK_BIT(FRAMEWORK_TORCH);

  static struct task_slot slots[FRAMEWORKS];
  struct cache_flush flushes[FRAMEWORKS];
  struct task tasks[FRAMEWORKS];
  size_t count = 0;
  for (enum framework cache = 0; cache < FRAMEWORKS; cache++) {
    if (!(caches & FRAMEWORK_BIT(cache))) continue;
    flushes[cache] =
        (struct cache_flush){cache, device, bytes, enter, argument, holds_locks, false};
    tasks[count++] =
        (struct task){&slots[cache],   empty_cache,        &flushes[cache],
                      sizeof *flushes, .timeout = TIMEOUT, .backoff_timeout = BACKOFF_TIMEOUT};
  }
  python_run_tasks(gil, tasks, count);
  bool freed = false;
  for (size_t i = 0; i < count; i++) freed |= report(&tasks[i]);
  return freed;
}

void flush_progress(void) { task_progress(); }

void flush_after_fork(void) {
  tasks_after_fork();
  callbacks_after_fork();
}
