/* Monotonic time in nanoseconds. Neither call changes errno. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <time.h>

#define CLOCK_SECOND UINT64_C(1000000000)

static inline uint64_t clock_now(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * CLOCK_SECOND + (uint64_t)now.tv_nsec;
}

/* Sleeps for the whole time, whatever signals arrive. */
static inline void clock_sleep(uint64_t ns) {
  struct timespec left = {.tv_sec = (time_t)(ns / CLOCK_SECOND),
                          .tv_nsec = (long)(ns % CLOCK_SECOND)};
  while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) continue;
}
