/* Work that may block on the program's locks, run on helper threads and waited for with a deadline.
 *
 * Each duty has one errand at a time, on a new thread each time, so a stuck duty costs one thread
 * and an idle one none. flush.h states the deadlines of a flush. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A framework's duty is its `enum framework`, so a set of duties takes FRAMEWORK_BITs. */
enum duty {
  DUTY_CALLBACKS,
  DUTY_TORCH,
  DUTY_CUPY,
  DUTY_NUMBA,
  DUTY_INSPECT,
  DUTY_FIND_PYTHON,
  DUTY_NVML,
  DUTY_COUNT
};

#define DUTY_BIT(duty) (1U << (duty))

/* Copied for each duty. It points to nothing of the requester's, who may be gone before it ends. */
struct errand {
  unsigned (*run)(enum duty duty, const struct errand *errand);
  uint64_t patience; /* ns without progress */
  int device;
  uint8_t uuid[16];
  uint64_t bytes;
  void (*enter)(void *);
  void *argument;
  pthread_t requester;
  bool requester_holds_locks; /* that a Python finaliser may want */
};

struct outcome {
  unsigned results; /* of the errands that ended in time, or-ed together */
  unsigned late;    /* duties that did not end in time, with this errand or an earlier one */
  bool progressed;  /* one of this call's late errands had made progress */
};

/* Runs the errand in all of `duties` at once, each after any errand of another requester's.
 * `answer` is where errand_answer writes, or null. Nothing writes there after the return. */
struct outcome errands_run(unsigned duties, const struct errand *errand, void *answer);

/* The following are for the errand's own thread; elsewhere they do nothing or say false. */
bool errand_is_this_thread(void);
void errand_progress(void);
bool errand_abandoned(void);
void errand_answer(const void *answer, size_t size);

void errands_after_fork(void);
