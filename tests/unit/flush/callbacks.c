/* Reclaim callbacks, deadlines and the rest of gpushim.h, with no Python in the process. */
#include "shim/base/clock.h"
#include "shim/base/counters.h"
#include "shim/hooks/api.h"
#include "tests/unit/flush/hooks.h"
#include "tests/unit/flush/require.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int calls;
static sem_t began, may_end;
static atomic_bool ended;
static uint64_t own_handle;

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
  REQUIRE(sigismember(&mask, SIGINT) && sigismember(&mask, SIGRTMAX));
  REQUIRE(device == 3 && user == &calls && hook_entered());
  REQUIRE(!allocate(UINT64_MAX) && !hook_last_asked());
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
  REQUIRE(gpushim_remove_reclaim_callback(own_handle));
  own_handle = gpushim_add_reclaim_callback(remove_itself, NULL);
}

static void *fail_to_allocate(void *unused) {
  REQUIRE(!allocate(1));
  return unused;
}

static void nothing_to_ask(void) {
  REQUIRE(!allocate(1) && !hook_last_asked() && hook_helpers_started() == 0);
}

static void rescue(void) {
  gpushim_add_reclaim_callback(give, &calls);
  errno = EDOM;
  REQUIRE(allocate(7) && errno == EDOM && !hook_entered());
}

static void order_and_capacity(void) {
  int order[64] = {0};
  uint64_t handles[64];
  for (int i = 0; i < 64; i++) handles[i] = gpushim_add_reclaim_callback(count, &order[i]);
  REQUIRE(!gpushim_add_reclaim_callback(count, NULL));
  REQUIRE(gpushim_remove_reclaim_callback(handles[0]));
  REQUIRE(!gpushim_add_reclaim_callback(NULL, NULL));
  REQUIRE(gpushim_add_reclaim_callback(count, NULL));
  REQUIRE(!gpushim_remove_reclaim_callback(handles[0]) && !gpushim_remove_reclaim_callback(0));
  REQUIRE(!allocate(1) && hook_last_asked() && calls == 64);
  for (int i = 0; i < 64; i++) REQUIRE(order[i] == i);
}

static void removal_from_inside(void) {
  own_handle = gpushim_add_reclaim_callback(remove_itself, NULL);
  gpushim_add_reclaim_callback(give, &calls);
  REQUIRE(allocate(1) && calls == 1);
}

static void *release_later(void *unused) {
  clock_sleep(CLOCK_SECOND / 5);
  sem_post(&may_end);
  return unused;
}

static void removal_waits(void) {
  uint64_t handle = gpushim_add_reclaim_callback(block, NULL);
  pthread_t requester, releaser;
  REQUIRE(pthread_create(&requester, NULL, fail_to_allocate, NULL) == 0);
  sem_wait(&began);
  REQUIRE(pthread_create(&releaser, NULL, release_later, NULL) == 0);
  REQUIRE(gpushim_remove_reclaim_callback(handle) && ended);
  pthread_join(requester, NULL);
  pthread_join(releaser, NULL);
  REQUIRE(!allocate(1) && calls == 1);
}

/* Waiting 2 s each time would outlast the test's time limit. */
static void stuck_once(void) {
  gpushim_add_reclaim_callback(block, NULL);
  for (int i = 0; i < 1000; i++) REQUIRE(!allocate(1) && !hook_last_asked());
  REQUIRE(hook_helpers_started() == 1);
}

/* As when the callback takes a lock that the program holds around every allocation. */
static void stuck_every_time(void) {
  gpushim_add_reclaim_callback(block, NULL);
  while (calls < 25) {
    int before = hook_helpers_started();
    REQUIRE(!allocate(1));
    if (hook_helpers_started() > before) sem_post(&may_end);
  }
}

static void progress_extends_the_deadline(void) {
  gpushim_add_reclaim_callback(give_slowly, NULL);
  REQUIRE(allocate(30));
}

static void *churn(void *unused) {
  for (int i = 0; i < 50; i++) {
    int order = 0;
    uint64_t handle = gpushim_add_reclaim_callback(count, &order);
    REQUIRE(!allocate(1) && hook_last_asked());
    REQUIRE(gpushim_remove_reclaim_callback(handle) && order > 0);
  }
  return unused;
}

static void many_requesters(void) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) REQUIRE(pthread_create(&threads[i], NULL, churn, NULL) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void fork_while_stuck(void) {
  uint64_t handle = gpushim_add_reclaim_callback(block, NULL);
  gpushim_add_reclaim_callback(give, &calls);
  REQUIRE(!allocate(1));
  pid_t child = fork();
  if (child == 0) _exit(!(gpushim_remove_reclaim_callback(handle) && allocate(1)));
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void counters_and_trim(void) {
  struct gpushim_counters all[2];
  _Static_assert(sizeof all[0] == sizeof all[0].size + sizeof(struct counters), "the same fields");
  REQUIRE(gpushim_read_counters(1, all));
  uint64_t value = 0;
#define X(name, unit, help)                                                                        \
  REQUIRE(all->name == ++value);                                                                   \
  REQUIRE(offsetof(struct gpushim_counters, name) == value * sizeof value);
  COUNTERS(X)
#undef X

  memset(all, 0, sizeof all);
  size_t older = offsetof(struct gpushim_counters, pending);
  REQUIRE(gpushim_v1_read_counters(1, all, older));
  REQUIRE(all->size == older && all->live == 1 && all->pending == 0);
  REQUIRE(gpushim_v1_read_counters(1, all, sizeof all));
  REQUIRE(all->size == sizeof *all && all[1].size == 0);

  REQUIRE(!gpushim_read_counters(0, all) && all->size == 0);
  REQUIRE(!gpushim_read_counters(-1, all) && !gpushim_read_counters(DEVICES_MAX, all));
  REQUIRE(!gpushim_read_counters(1, NULL));
  REQUIRE(gpushim_trim(GPUSHIM_ALL_DEVICES) == 99);
  REQUIRE(gpushim_trim(-2) == 0 && gpushim_trim(DEVICES_MAX) == 0);
}

__attribute__((visibility("default"))) void *joined_by_a_constructor(void *unused);

void *joined_by_a_constructor(void *unused) { return fail_to_allocate(unused); }

/* Looking for Python takes the loader's lock. */
static void the_loader_is_left_alone(void) {
  REQUIRE(gpushim_add_reclaim_callback(count, NULL));
  REQUIRE(!allocate(1));
  REQUIRE(!dlopen("libmissing.so", RTLD_NOW) && !allocate(1) && dlerror());
  REQUIRE(dlopen(getenv("TEST_JOINER"), RTLD_NOW) && calls == 3);
}

#define CASE(name)                                                                                 \
  { #name, name }

static const struct {
  const char *name;
  void (*run)(void);
} cases[] = {
    CASE(nothing_to_ask),     CASE(rescue),
    CASE(order_and_capacity), CASE(removal_from_inside),
    CASE(removal_waits),      CASE(stuck_once),
    CASE(stuck_every_time),   CASE(progress_extends_the_deadline),
    CASE(many_requesters),    CASE(fork_while_stuck),
    CASE(counters_and_trim),  CASE(the_loader_is_left_alone),
};

int main(int argc, char **argv) {
  sem_init(&began, 0, 0);
  sem_init(&may_end, 0, 0);
  hook_configure(0, 3, true);
  for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
    if (strcmp(argv[1], cases[i].name) != 0) continue;
    cases[i].run();
    return 0;
  }
  fprintf(stderr, "usage: %s CASE\n", argv[0]);
  return 2;
}
