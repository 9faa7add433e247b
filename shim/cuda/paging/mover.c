#include "shim/cuda/paging/mover.h"

#include "pool/paging.h"
#include "shim/base/thread.h"
#include "shim/base/wait.h"
#include "shim/cuda/capture.h"

#include <sys/prctl.h>

/* A move is short, unless it needs a lock that the exiting thread holds. */
#define MOVE_TIMEOUT (500 * MILLISECOND)

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_thread[DEVICES_MAX];
static _Thread_local bool is_mover;

static atomic_bool is_exiting;
static atomic_uint waiters; /* other threads in the pool's waits */
static atomic_uint moving;  /* movers in pool_move, or about to find that they may not be */

static bool may_move(void) { return !is_exiting || waiters; }

static void end_move(void) {
  moving--;
  if (is_exiting) wake_all(&moving);
}

static void begin_move(void) {
  for (moving++; !may_move(); moving++) {
    end_move();
    (void)wait_while(&waiters, 0, WAIT_FOREVER);
  }
}

static void await_movers(void) {
  uint64_t deadline = clock_now() + MOVE_TIMEOUT;
  for (unsigned count; !may_move() && (count = moving) && wait_while(&moving, count, deadline);)
    continue;
}

static void *move_for_ever(void *token) {
  struct pool *pool = ((struct device *)token)->pool;
  is_mover = true;
  /* The default slack of 50 us is as long as a page's remapping. */
  (void)prctl(PR_SET_TIMERSLACK, 1UL);
  begin_move();
  (void)capture_relax();
  while (true) {
    uint64_t rest = pool_move(pool);
    end_move();
    pool_rest_mover(pool, rest);
    begin_move();
  }
  return NULL;
}

int mover_start(void *device) {
  atomic_bool *is_started = &has_thread[((const struct device *)device)->card.ordinal];
  if (*is_started) return STATUS_OK;
  SCOPED_LOCK(&start_lock);
  if (!*is_started) *is_started = thread_start("gpushim-mover", move_for_ever, device);
  return *is_started ? STATUS_OK : (int)CUDA_ERROR_OPERATING_SYSTEM;
}

/* A mover comes here if it finds that a context has ended unseen, and cannot wait for itself. */
struct device *movers_suspend(void) {
  struct device *first = is_mover ? NULL : devices();
  for (struct device *device = first; device; device = device->next)
    pool_suspend_mover(device->pool);
  return first;
}

void movers_resume(struct device *first) {
  for (struct device *device = first; device; device = device->next)
    pool_resume_mover(device->pool);
}

void movers_exit(void) {
  is_exiting = true;
  await_movers();
}

static void begin_wait(void) {
  if (is_mover) return;
  waiters++;
  if (is_exiting) wake_all(&waiters);
}

static void end_wait(void) {
  if (is_mover) return;
  waiters--;
  await_movers();
}

bool movers_wait_while(const atomic_uint *word, unsigned value, uint64_t deadline) {
  begin_wait();
  bool has_changed = wait_while(word, value, deadline);
  end_wait();
  return has_changed;
}

void movers_sleep(void *device, uint64_t ns) {
  (void)device;
  begin_wait();
  clock_sleep(ns);
  end_wait();
}
