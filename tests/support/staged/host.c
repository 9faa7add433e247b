/* The linker sends the library's calls of each NAME here, as __wrap_NAME. */
#include "tests/support/staged/host.h"

#include "shim/base/host_memory.h"
#include "shim/cuda/device.h"
#include "tests/support/harness/wrap.h"
#include "tests/unit/pool/check.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#define SECOND UINT64_C(1000000000)
/* Reading the clock takes time, or a loop that spins on it would never end. */
#define READING UINT64_C(5000)
/* Of the movers between two ticks. */
enum { MOST_TURNS = 8 };

static _Atomic uint64_t countdown, failures;
static atomic_bool lasting, paused;

void host_fail(uint64_t nth, bool from_then_on) {
  countdown = nth;
  lasting = from_then_on;
  failures = 0;
}

void host_fail_pause(bool pause) { paused = pause; }
uint64_t host_failures(void) { return failures; }

static bool refused(void) {
  if (!countdown || paused) return false;
  bool due = countdown == 1;
  if (!due || !lasting) countdown--;
  failures += due;
  if (due) errno = ENOMEM;
  return due;
}

WRAP(void *, malloc, (size_t bytes)) { return refused() ? NULL : __real_malloc(bytes); }

WRAP(void *, calloc, (size_t count, size_t bytes)) {
  return refused() ? NULL : __real_calloc(count, bytes);
}

WRAP(void *, realloc, (void *old, size_t bytes)) {
  return refused() ? NULL : __real_realloc(old, bytes);
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes)) {
  return refused() ? NULL : __real_aligned_alloc(alignment, bytes);
}

WRAP(int, atexit, (void (*handler)(void))) { return refused() ? -1 : __real_atexit(handler); }

WRAP(int, pthread_key_create, (pthread_key_t * key, void (*destructor)(void *))) {
  return refused() ? EAGAIN : __real_pthread_key_create(key, destructor);
}

WRAP(struct host_memory, host_memory_read, (void)) {
  return (struct host_memory){.available = UINT64_C(64) << 30};
}

static _Atomic uint64_t now = 1000 * SECOND;
static void (*on_sleep)(void);

static pthread_mutex_t stage = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned running;   /* the library's threads, apart from one that waits for its tick */
static uint64_t next_tick; /* ns until it is due; 0 unless the background thread is waiting */
static _Thread_local bool is_library_thread;

/* A mover that rests. It stays so until another thread waits or lets time pass. */
static struct rest {
  const atomic_uint *word;
  unsigned value;
  uint64_t deadline;
  bool is_over;
  struct rest *next;
} * rests;
static _Thread_local bool is_mover, is_moving;
static unsigned moving; /* movers that have been woken, and do not rest yet */

static void count_running(bool starts) {
  pthread_mutex_lock(&stage);
  running = starts ? running + 1 : running - 1;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&stage);
}

static void wait_for_threads(void) {
  pthread_mutex_lock(&stage);
  while (running) pthread_cond_wait(&changed, &stage);
  pthread_mutex_unlock(&stage);
}

struct start {
  void *(*body)(void *);
  void *argument;
};

static void *run_thread(void *argument) {
  struct start start = *(struct start *)argument;
  free(argument);
  is_library_thread = true;
  void *result = start.body(start.argument);
  count_running(false);
  return result;
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*body)(void *),
      void *argument)) {
  struct start *start = __wrap_malloc(sizeof *start);
  if (!start) return EAGAIN;
  *start = (struct start){body, argument};
  count_running(true);
  int error = __real_pthread_create(thread, attributes, run_thread, start);
  if (!error) return 0;
  count_running(false);
  free(start);
  return error;
}

WRAP(int, clock_gettime, (clockid_t clock, struct timespec *time)) {
  if (clock != CLOCK_MONOTONIC) return __real_clock_gettime(clock, time);
  uint64_t ns = atomic_fetch_add(&now, READING);
  *time = (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
  return 0;
}

/* The background thread rests in this call. No neighbour ever rings. */
WRAP(bool, neighbours_listen, (uint64_t interval)) {
  pthread_mutex_lock(&stage);
  next_tick = interval;
  running--;
  pthread_cond_broadcast(&changed);
  while (next_tick) pthread_cond_wait(&changed, &stage);
  pthread_mutex_unlock(&stage);
  return false;
}

static void rest_until(const atomic_uint *word, unsigned value, uint64_t deadline) {
  pthread_mutex_lock(&stage);
  struct rest rest = {word, value, deadline, .next = rests};
  rests = &rest;
  moving--;
  pthread_cond_broadcast(&changed);
  while (!rest.is_over) pthread_cond_wait(&changed, &stage);
  pthread_mutex_unlock(&stage);
}

/* With `stage`. Gives one mover whose rest is over its turn; false if there is none. */
static bool run_a_mover(void) {
  struct rest **link = &rests;
  while (*link && *(*link)->word == (*link)->value && (*link)->deadline > now)
    link = &(*link)->next;
  if (!*link) return false;
  (*link)->is_over = true;
  *link = (*link)->next;
  moving++;
  pthread_cond_broadcast(&changed);
  while (moving) pthread_cond_wait(&changed, &stage);
  return true;
}

/* The first thing that a mover does. */
WRAP(int, prctl, (int option, unsigned long argument)) {
  if (option != PR_SET_TIMERSLACK) return __real_prctl(option, argument);
  is_mover = true;
  pthread_mutex_lock(&stage);
  moving++;
  running--;
  pthread_mutex_unlock(&stage);
  static const atomic_uint unchanging;
  rest_until(&unchanging, 0, 0);
  return 0;
}

WRAP(uint64_t, pool_move, (struct pool * pool)) {
  is_moving = true;
  uint64_t rest = __real_pool_move(pool);
  is_moving = false;
  return rest;
}

/* One processor, so that no other thread helps to touch a buffer. */
WRAP(int, sched_getaffinity, (pid_t process, size_t bytes, cpu_set_t *set)) {
  (void)process;
  CPU_ZERO_S(bytes, set);
  CPU_SET_S(0, bytes, set);
  return 0;
}

static void pause_for(uint64_t ns) {
  if (!is_library_thread) wait_for_threads();
  now += ns;
  if (on_sleep) on_sleep();
  if (is_mover) return;
  pthread_mutex_lock(&stage);
  (void)run_a_mover();
  pthread_mutex_unlock(&stage);
}

WRAP(int, clock_nanosleep,
     (clockid_t clock, int flags, const struct timespec *length, struct timespec *left)) {
  if (clock != CLOCK_MONOTONIC || flags) return __real_clock_nanosleep(clock, flags, length, left);
  uint64_t ns = (uint64_t)length->tv_sec * SECOND + (uint64_t)length->tv_nsec;
  pause_for(ns);
  return 0;
}

/* The kernel does not know the virtual clock, so a timed wait wakes early and looks again. */
WRAP(long, syscall, (long number, long a, long b, long c, long d, long e, long f)) {
  if (number != SYS_futex || (int)b != FUTEX_WAIT_BITSET_PRIVATE)
    return __real_syscall(number, a, b, c, d, e, f);
  const struct timespec *end = (const struct timespec *)d; // NOLINT(performance-no-int-to-ptr)
  if (is_mover && !is_moving)
    rest_until((const atomic_uint *)a, (unsigned)c, // NOLINT(performance-no-int-to-ptr)
               (uint64_t)end->tv_sec * SECOND + (uint64_t)end->tv_nsec);
  else
    pause_for(MILLISECOND / 4);
  return 0;
}

void host_on_sleep(void (*function)(void)) { on_sleep = function; }

void host_skip(uint64_t ms) { now += ms * MILLISECOND; }

void host_pass(uint64_t ms) {
  uint64_t left = ms * MILLISECOND;
  pthread_mutex_lock(&stage);
  while (true) {
    while (running) pthread_cond_wait(&changed, &stage);
    for (int turns = 0; turns < MOST_TURNS && run_a_mover(); turns++) continue;
    if (!next_tick || next_tick > left) break;
    left -= next_tick;
    now += next_tick;
    next_tick = 0;
    running++;
    pthread_cond_broadcast(&changed);
  }
  if (next_tick) next_tick -= left;
  now += left;
  pthread_mutex_unlock(&stage);
}

const char *host_broken_rule(void) {
  const char *broken = NULL;
  for (const struct device *device = devices(); device && !broken; device = device->next)
    broken = check_pool(device->pool);
  return broken;
}
