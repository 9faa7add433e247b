/* Monotonic time in nanoseconds. Neither call changes errno. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define CLOCK_SECOND UINT64_C(1000000000)

static inline uint64_t clock_now(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * CLOCK_SECOND + (uint64_t)now.tv_nsec;
}

/* Sleeps for the whole time, whatever signals arrive. The thread cannot be cancelled meanwhile,
 * since the caller may hold a lock or a turn. */
static inline void clock_sleep(uint64_t ns) {
  struct timespec left = {.tv_sec = (time_t)(ns / CLOCK_SECOND),
                          .tv_nsec = (long)(ns % CLOCK_SECOND)};
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) continue;
  pthread_setcancelstate(cancel_state, &cancel_state);
}
