/* Scope guards, for code that runs on the program's threads: they restore errno, restore the
 * cancellation state or unlock a mutex when the enclosing block ends. Each macro declares a
 * variable, so a block may use it only once. */
#pragma once

#include <errno.h>
#include <pthread.h>

#define AT_SCOPE_END(function) __attribute__((cleanup(function), unused))

static inline void scope_restore_errno(const int *saved) { errno = *saved; }

static inline int scope_disable_cancel(void) {
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  return state;
}

static inline void scope_restore_cancel(int *state) { pthread_setcancelstate(*state, state); }
static inline void scope_unlock(pthread_mutex_t *const *mutex) { pthread_mutex_unlock(*mutex); }

#define KEEP_ERRNO AT_SCOPE_END(scope_restore_errno) int scope_errno = errno
#define NO_CANCEL AT_SCOPE_END(scope_restore_cancel) int scope_cancel = scope_disable_cancel()

/* Includes KEEP_ERRNO and NO_CANCEL, so the mutex may be held across system calls. */
#define SCOPED_LOCK(mutex)                                                                         \
  KEEP_ERRNO;                                                                                      \
  NO_CANCEL;                                                                                       \
  AT_SCOPE_END(scope_unlock) pthread_mutex_t *const scope_mutex = (mutex);                         \
  pthread_mutex_lock(scope_mutex)
