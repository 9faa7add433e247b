/* Starts the library, and resets it in a forked child. */
#include "shim/start.h"

#include "shim/base/symbols.h"
#include "shim/cuda/context.h"
#include "shim/cuda/gate.h"
#include "shim/cuda/paging/pause.h"
#include "shim/cuda/paging/work.h"
#include "shim/explain/explain.h"
#include "shim/frameworks/framework.h"
#include "shim/frameworks/python.h"
#include "shim/lifetime.h"
#include "shim/neighbours/neighbours.h"
#include "shim/observe/stats.h"
#include "shim/observe/watch.h"
#include "shim/options/options.h"
#include "shim/rescue/flush.h"

#include <errno.h>

_Atomic enum shim_state shim_state;
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static bool watches_forks;

/* CUDA does not work in the child of a process that has used it, so the child only forwards, and
 * never touches a lock that another thread held at the fork. */
static void in_child(void) {
  if (devices_after_fork()) shim_state = SHIM_PASSIVE;
  pthread_mutex_init(&start_lock, NULL);
  contexts_reset_primary_locks();
  gate_after_fork();
  callers_after_fork();
  flush_after_fork();
  neighbours_after_fork();
  explain_after_fork();
  stats_after_fork();
  trace_after_fork();
}

static void watch_forks(void) { watches_forks = pthread_atfork(NULL, NULL, in_child) == 0; }

static enum shim_state start(const struct driver_addresses *found) {
  driver_adopt(found);
  options_load();
  if (options.mode == MODE_OFF || !watches_forks) return SHIM_PASSIVE;
  int version = 0;
  if (driver_table.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < OLDEST_DRIVER) {
    log_line(LOG_LEVEL_WARN, "this driver is for CUDA %d.%d, and gpushim needs 12.0; it is off",
             version / 1000, version % 1000 / 10);
    return SHIM_PASSIVE;
  }
  device_listener = (struct device_listener){watch_device, lifetime_watch, watch_free, watch_move};
  pause_is_amid_collective = stack_communicates;
  contexts_reset_primary_locks();
  frameworks_review_fit();
  neighbours_note_cuda();
  stats_open();
  if (options.mode == MODE_FIT) work_follow();
  return SHIM_ACTIVE;
}

/* The lookups come before the lock: a thread that holds the loader's lock may arrive here too. So
 * does the fork handler, or a fork could leave the lock held in the child. */
enum shim_state shim_try_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  int saved_errno = errno;
  struct driver_addresses found;
  bool loaded = driver_find(&found);
  if (loaded) python_load_symbols();
  dlerror_clear();
  if (loaded) {
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&start_lock);
    if (shim_state == SHIM_UNSTARTED) shim_state = start(&found);
    pthread_mutex_unlock(&start_lock);
  }
  errno = saved_errno;
  return shim_state;
}
