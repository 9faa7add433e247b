/* Reclaim callbacks, deadlines and the rest of gpushim.h, with no Python in the process. */
#include "shim/base/clock.h"
#include "shim/base/counters.h"
#include "shim/hooks/api.h"
#include "tests/support/harness/case.h"
#include "tests/unit/flush/hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int calls;
static sem_t began, may_end;
static atomic_bool ended;
static uint64_t own_handle;

__attribute__((constructor)) static void set_up(void) {
  sem_init(&began, 0, 0);
  sem_init(&may_end, 0, 0);
  hook_configure(0, 3, true);
}

static int allocate(uint64_t bytes) { return hook_allocate(NULL, bytes); }

static void count(int device, uint64_t bytes, void *user) {
  (void)device;
  (void)bytes;
  int order = ++calls;
  if (user) *(int *)user = order;
}

static void give(int device, uint64_t bytes, void *user) {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  EXPECT(sigismember(&mask, SIGINT) && sigismember(&mask, SIGRTMAX));
  EXPECT(device == 3 && user == &calls && hook_entered());
  EXPECT(!allocate(UINT64_MAX) && !hook_last_asked());
  hook_free(bytes);
}

static void block(int device, uint64_t bytes, void *user) {
  count(device, bytes, user);
  sem_post(&began);
  sem_wait(&may_end);
  ended = true;
}

static void give_slowly(int device, uint64_t bytes, void *user) {
  count(device, bytes, user);
  for (uint64_t i = 0; i < bytes; i++) {
    clock_sleep(CLOCK_SECOND / 10);
    hook_free(1);
  }
}

static void remove_itself(int device, uint64_t bytes, void *user) {
  count(device, bytes, user);
  EXPECT(gpushim_remove_reclaim_callback(own_handle));
  own_handle = gpushim_add_reclaim_callback(remove_itself, NULL);
}

static void *fail_to_allocate(void *unused) {
  EXPECT(!allocate(1));
  return unused;
}

CASE(nothing_to_ask, LINKED) {
  EXPECT(!allocate(1) && !hook_last_asked() && hook_helpers_started() == 0);
}

CASE(rescue, LINKED) {
  gpushim_add_reclaim_callback(give, &calls);
  errno = EDOM;
  EXPECT(allocate(7) && errno == EDOM && !hook_entered());
}

CASE(order_and_capacity, LINKED, .says = "64 are registered already") {
  int order[64] = {0};
  uint64_t handles[64];
  for (int i = 0; i < 64; i++) handles[i] = gpushim_add_reclaim_callback(count, &order[i]);
  EXPECT(!gpushim_add_reclaim_callback(count, NULL));
  EXPECT(gpushim_remove_reclaim_callback(handles[0]));
  EXPECT(!gpushim_add_reclaim_callback(NULL, NULL));
  EXPECT(gpushim_add_reclaim_callback(count, NULL));
  EXPECT(!gpushim_remove_reclaim_callback(handles[0]) && !gpushim_remove_reclaim_callback(0));
  EXPECT(!allocate(1) && hook_last_asked() && calls == 64);
  for (int i = 0; i < 64; i++) EXPECT(order[i] == i);
}

CASE(removal_from_inside, LINKED) {
  own_handle = gpushim_add_reclaim_callback(remove_itself, NULL);
  gpushim_add_reclaim_callback(give, &calls);
  EXPECT(allocate(1) && calls == 1);
}

static void *release_later(void *unused) {
  clock_sleep(CLOCK_SECOND / 5);
  sem_post(&may_end);
  return unused;
}

CASE(removal_waits, LINKED) {
  uint64_t handle = gpushim_add_reclaim_callback(block, NULL);
  pthread_t requester, releaser;
  EXPECT(pthread_create(&requester, NULL, fail_to_allocate, NULL) == 0);
  sem_wait(&began);
  EXPECT(pthread_create(&releaser, NULL, release_later, NULL) == 0);
  EXPECT(gpushim_remove_reclaim_callback(handle) && ended);
  pthread_join(requester, NULL);
  pthread_join(releaser, NULL);
  EXPECT(!allocate(1) && calls == 1);
}

/* Waiting 2 s each time would outlast the test's time limit. */
CASE(stuck_once, LINKED, .talks = true) {
  gpushim_add_reclaim_callback(block, NULL);
  for (int i = 0; i < 1000; i++) EXPECT(!allocate(1) && !hook_last_asked());
  EXPECT(hook_helpers_started() == 1);
}

/* As when the callback takes a lock that the program holds around every allocation. */
CASE(stuck_every_time, LINKED, .talks = true) {
  gpushim_add_reclaim_callback(block, NULL);
  for (uint64_t start = now_ms(); calls < 25;) {
    AT_MOST(now_ms() - start, 40000); /* less than 2 s for each */
    EXPECT(!allocate(1));
    if (sem_trywait(&began) == 0) sem_post(&may_end);
  }
}

CASE(progress_extends_the_deadline, LINKED) {
  gpushim_add_reclaim_callback(give_slowly, NULL);
  EXPECT(allocate(30));
}

static void *churn(void *unused) {
  for (int i = 0; i < 50; i++) {
    int order = 0;
    uint64_t handle = gpushim_add_reclaim_callback(count, &order);
    EXPECT(!allocate(1) && hook_last_asked());
    EXPECT(gpushim_remove_reclaim_callback(handle) && order > 0);
  }
  return unused;
}

CASE(many_requesters, LINKED) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) EXPECT(pthread_create(&threads[i], NULL, churn, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

CASE(fork_while_stuck, LINKED, .talks = true) {
  uint64_t handle = gpushim_add_reclaim_callback(block, NULL);
  gpushim_add_reclaim_callback(give, &calls);
  EXPECT(!allocate(1));
  pid_t child = fork();
  if (child == 0) _exit(!(gpushim_remove_reclaim_callback(handle) && allocate(1)));
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

CASE(counters_and_trim, LINKED) {
  struct gpushim_counters all[2];
  EXPECT(gpushim_read_counters(1, all));
  uint64_t value = 0;
#define X(name, unit, help)                                                                        \
  EXPECT(all->name == ++value);                                                                    \
  EXPECT(offsetof(struct gpushim_counters, name) == value * sizeof value);
  PUBLIC_COUNTERS(X)
#undef X
  EXPECT(sizeof all[0] == sizeof all[0].size + value * sizeof value);

  memset(all, 0, sizeof all);
  size_t older = offsetof(struct gpushim_counters, pending);
  EXPECT(gpushim_v1_read_counters(1, all, older));
  EXPECT(all->size == older && all->live == 1 && all->pending == 0);
  EXPECT(gpushim_v1_read_counters(1, all, sizeof all));
  EXPECT(all->size == sizeof *all && all[1].size == 0);

  EXPECT(!gpushim_read_counters(0, all) && all->size == 0);
  EXPECT(!gpushim_read_counters(-1, all) && !gpushim_read_counters(DEVICES_MAX, all));
  EXPECT(!gpushim_read_counters(1, NULL));
  EXPECT(gpushim_trim(GPUSHIM_ALL_DEVICES) == 99);
  EXPECT(gpushim_trim(-2) == 0 && gpushim_trim(DEVICES_MAX) == 0);
}

__attribute__((visibility("default"))) void *joined_by_a_constructor(void *unused);

void *joined_by_a_constructor(void *unused) { return fail_to_allocate(unused); }

/* Looking for Python takes the loader's lock. */
CASE(the_loader_is_left_alone, LINKED) {
  EXPECT(gpushim_add_reclaim_callback(count, NULL));
  EXPECT(!allocate(1));
  EXPECT(!dlopen("libmissing.so", RTLD_NOW) && !allocate(1) && dlerror());
  EXPECT(dlopen(getenv("TEST_JOINER"), RTLD_NOW) && calls == 3);
}
