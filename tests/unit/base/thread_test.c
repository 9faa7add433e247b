#include "shim/base/thread.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static sigset_t mask;
static sem_t has_mask;

static void *read_mask(void *unused) {
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  sem_post(&has_mask);
  return unused;
}

Test(thread, takes_its_own_faults_and_no_other_signal) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  cr_assert(sem_init(&has_mask, 0, 0) == 0 && thread_start("test", read_mask, NULL));
  cr_assert_eq(sem_wait(&has_mask), 0);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
    cr_expect_not(sigismember(&mask, faults[i]), "signal %d is blocked", faults[i]);
  cr_expect(sigismember(&mask, SIGINT) && sigismember(&mask, SIGRTMAX));
}
