#include "shim/base/wait.h"

#include <criterion/criterion.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct condition changed;

Test(wait, ends_at_the_deadline_and_keeps_errno) {
  uint64_t deadline = clock_now() + CLOCK_SECOND / 50;
  pthread_mutex_lock(&lock);
  errno = EDOM;
  bool woken = condition_wait(&changed, &lock, deadline);
  int error = errno;
  cr_expect_not(woken);
  cr_expect_eq(error, EDOM);
  cr_expect_geq(clock_now(), deadline);
  cr_expect_eq(pthread_mutex_trylock(&lock), EBUSY);
}

static void *broadcast(void *unused) {
  pthread_mutex_lock(&lock);
  condition_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return unused;
}

Test(wait, a_broadcast_ends_it, .timeout = 60) {
  pthread_t thread;
  pthread_mutex_lock(&lock);
  cr_assert_eq(pthread_create(&thread, NULL, broadcast, NULL), 0);
  cr_expect(condition_wait(&changed, &lock, WAIT_FOREVER));
  pthread_join(thread, NULL);
}
