/* The pool's mutexes and spin locks. Both spin briefly before they sleep, since a lock is mostly
 * held for under 1 us. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline void lock_init(pthread_mutex_t *mutex) {
  /* NOLINTNEXTLINE(cert-fio38-c): an initializer, not a copy of a mutex in use */
  *mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}
static inline void lock(pthread_mutex_t *mutex) { (void)pthread_mutex_lock(mutex); }
static inline void unlock(pthread_mutex_t *mutex) { (void)pthread_mutex_unlock(mutex); }

/* For a short critical section that nearly always runs on the same thread. It costs half as much as
 * a mutex. After 200 tries a waiter sleeps between tries, so that a holder of lower priority can
 * run. */
static inline void spin_lock(atomic_bool *is_locked) {
  for (unsigned tries = 0; atomic_exchange_explicit(is_locked, true, memory_order_acquire);)
    if (++tries > 200) (void)syscall(SYS_nanosleep, &(struct timespec){0, 1000}, NULL);
}

static inline void spin_unlock(atomic_bool *is_locked) {
  atomic_store_explicit(is_locked, false, memory_order_release);
}
