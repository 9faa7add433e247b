/* The pool's mutex. It spins briefly before it sleeps, because most holders stay for under 1 us. */
#pragma once

#include <pthread.h>

static inline void lock_init(pthread_mutex_t *mutex) {
  /* NOLINTNEXTLINE(cert-fio38-c): an initializer, not a copy of a mutex in use */
  *mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}
static inline void lock(pthread_mutex_t *mutex) { (void)pthread_mutex_lock(mutex); }
static inline void unlock(pthread_mutex_t *mutex) { (void)pthread_mutex_unlock(mutex); }
