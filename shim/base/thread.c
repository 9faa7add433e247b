#include "shim/base/thread.h"

#include "shim/base/scope.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

enum { THREAD_NAME_SIZE = 16 };

/* The program's reclaim callbacks run on our threads, and may count on its handlers for these. A
 * thread that raises one while it is blocked ends the process. */
static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

bool thread_start(const char *name, void *(*body)(void *), void *argument) {
  KEEP_ERRNO;

  /* A thread inherits its mask, so it has no moment in which a signal could reach it. */
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  bool started = pthread_create(&thread, NULL, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);

  if (started) {
    /* The handle of a detached thread may die at any time, so the name comes first. */
    char short_name[THREAD_NAME_SIZE];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(thread, short_name);
    pthread_detach(thread);
  }
  return started;
}
