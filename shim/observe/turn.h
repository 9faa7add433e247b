/* A mutex held across system calls in a guest's manner: the thread cannot be cancelled meanwhile,
 * and gets its errno back. */
#pragma once

#include <errno.h>
#include <pthread.h>

struct turn {
  pthread_mutex_t *mutex;
  int cancel_state;
  int saved_errno;
};

static inline struct turn turn_begin(pthread_mutex_t *mutex) {
  struct turn turn = {.mutex = mutex, .saved_errno = errno};
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &turn.cancel_state);
  pthread_mutex_lock(mutex);
  return turn;
}

static inline void turn_end(struct turn turn) {
  pthread_mutex_unlock(turn.mutex);
  pthread_setcancelstate(turn.cancel_state, &turn.cancel_state);
  errno = turn.saved_errno;
}
