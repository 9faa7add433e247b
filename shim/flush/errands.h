/* Work that may block on the program's locks, run on helper threads and waited for with a deadline.
 *
 * A lane runs one errand at a time, on a new thread each time, so a stuck lane costs one thread and
 * an idle one none. flush.h states the deadlines. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A framework's lane is its `enum framework`, so a set of lanes takes FRAMEWORK_BITs. */
enum lane { LANE_CALLBACKS, LANE_TORCH, LANE_CUPY, LANE_NUMBA, LANE_INSPECT, LANE_COUNT };

#define LANE_BIT(lane) (1U << (lane))

/* Copied for each lane. It points to nothing of the asker's, who may be gone before it ends. */
struct errand {
  unsigned (*run)(enum lane lane, const struct errand *errand);
  uint64_t patience; /* ns without progress */
  int device;
  uint64_t bytes;
  void (*enter)(void *);
  void *argument;
  pthread_t asker;
  bool asker_holds_locks; /* that a Python finaliser may want */
};

struct outcome {
  unsigned results; /* of the errands that ended in time, or-ed together */
  unsigned late;    /* lanes that did not end in time, with this errand or an earlier one */
  bool progressed;  /* one of this call's late errands had made progress */
};

/* Runs the errand in all of `lanes` at once, each after any errand of another asker's. */
struct outcome errands_run(unsigned lanes, const struct errand *errand);

/* The following are for the errand's own thread; elsewhere they do nothing or say false. */
bool errand_is_this_thread(void);
void errand_progress(void);
bool errand_abandoned(void);

void errands_after_fork(void);
