/* A mutex held across system calls in a guest's manner: the thread cannot be cancelled meanwhile,
 * and gets its errno back. */
#pragma once

#include <errno.h>
#include <pthread.h>

struct guard {
  pthread_mutex_t *mutex;
  int cancel_state;
  int saved_errno;
};

static inline struct guard guard_begin(pthread_mutex_t *mutex) {
  struct guard guard = {.mutex = mutex, .saved_errno = errno};
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &guard.cancel_state);
  pthread_mutex_lock(mutex);
  return guard;
}

static inline void guard_end(struct guard guard) {
  pthread_mutex_unlock(guard.mutex);
  pthread_setcancelstate(guard.cancel_state, &guard.cancel_state);
  errno = guard.saved_errno;
}
