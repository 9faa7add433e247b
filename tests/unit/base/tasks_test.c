#include "shim/base/clock.h"
#include "shim/base/tasks.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <semaphore.h>

static struct task_slot slot;
static sem_t signalled;

static struct task run(void (*function)(void *), void *number, uint64_t timeout) {
  struct task task = {&slot, function, number, sizeof(int), .timeout = timeout};
  tasks_run(&task, 1);
  return task;
}

static void increment(void *number) { ++*(int *)number; }

static void increment_when_signalled(void *number) {
  sem_wait(&signalled);
  increment(number);
}

Test(tasks, only_a_task_that_ends_in_time_changes_its_data) {
  int late = 0, timely = 0;
  cr_assert_eq(sem_init(&signalled, 0, 0), 0);
  cr_expect_eq(run(increment_when_signalled, &late, CLOCK_SECOND / 20).state, TASK_LATE);
  sem_post(&signalled);
  while (run(increment, &timely, 30 * CLOCK_SECOND).state == TASK_LATE)
    clock_sleep(CLOCK_SECOND / 1000);
  cr_expect_eq(late, 0);
  cr_expect_eq(timely, 1);
}

static pthread_key_t key;
static bool ended_with_an_error;

static void at_thread_end(void *unused) {
  (void)unused;
  ended_with_an_error = dlerror() != NULL;
  sem_post(&signalled);
}

static void fail_to_look_up(void *failed) {
  pthread_setspecific(key, &key);
  *(int *)failed = !dlsym(RTLD_DEFAULT, "no_such_function");
}

/* A leak checker no longer sees the thread when glibc frees the error. */
Test(tasks, a_helper_ends_without_a_pending_dlerror) {
  int failed = 0;
  cr_assert(sem_init(&signalled, 0, 0) == 0 && pthread_key_create(&key, at_thread_end) == 0);
  run(fail_to_look_up, &failed, 30 * CLOCK_SECOND);
  cr_assert(failed && sem_wait(&signalled) == 0);
  cr_expect_not(ended_with_an_error);
}
