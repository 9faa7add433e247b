/* Time in nanoseconds, monotonic unless said otherwise. No call changes errno. */
#pragma once

#include "shim/base/scope.h"

#include <stdint.h>
#include <time.h>

#define CLOCK_SECOND UINT64_C(1000000000)

static inline uint64_t clock_read(clockid_t clock) {
  struct timespec now = {0};
  (void)clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * CLOCK_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void) { return clock_read(CLOCK_MONOTONIC); }
static inline uint64_t unix_now(void) { return clock_read(CLOCK_REALTIME); }

static inline struct timespec clock_timespec(uint64_t ns) {
  return (struct timespec){(time_t)(ns / CLOCK_SECOND), (long)(ns % CLOCK_SECOND)};
}

/* Sleeps for the whole time, whatever signals arrive. The thread cannot be cancelled meanwhile,
 * since the caller may hold a lock or a place in a queue. */
static inline void clock_sleep(uint64_t ns) {
  struct timespec left = clock_timespec(ns);
  NO_CANCEL;
  if (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {
    /* Each restart of a relative sleep would add the handler's time and the timer's slack. */
    struct timespec end =
        clock_timespec(clock_now() + (uint64_t)left.tv_sec * CLOCK_SECOND + (uint64_t)left.tv_nsec);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
  }
}
