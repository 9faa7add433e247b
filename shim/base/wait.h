/* Waits that end at a deadline, in clock_now's nanoseconds. None is a cancellation point or changes
 * errno. They use futexes: a pthread_cond_t uses the monotonic clock only after an initialisation
 * that a forked child would have to repeat, and cannot be signalled from a signal handler. */
#pragma once

#include "shim/base/clock.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WAIT_FOREVER UINT64_MAX

/* Sleeps while `*word` equals `value`. False if `*word` is still unchanged at the deadline. */
static inline bool wait_while(const atomic_uint *word, unsigned value, uint64_t deadline) {
  KEEP_ERRNO;
  struct timespec end = clock_timespec(deadline);
  do syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, &end, NULL, FUTEX_BITSET_MATCH_ANY);
  while (*word == value && clock_now() < deadline);
  return *word != value;
}

/* Call it after changing `*word`. It is a system call even if nobody waits. */
static inline void wake_all(const atomic_uint *word) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

/* A condition variable. All zero is ready for use. */
struct condition {
  atomic_uint broadcasts;
};

/* Releases `mutex` until a broadcast. False if the deadline came first. */
static inline bool condition_wait(struct condition *condition, pthread_mutex_t *mutex,
                                  uint64_t deadline) {
  unsigned seen = condition->broadcasts;
  pthread_mutex_unlock(mutex);
  bool woken = wait_while(&condition->broadcasts, seen, deadline);
  pthread_mutex_lock(mutex);
  return woken;
}

static inline void condition_broadcast(struct condition *condition) {
  condition->broadcasts++;
  wake_all(&condition->broadcasts);
}
