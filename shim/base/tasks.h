/* Work that may block on the program's locks, run on helper threads and waited for with a deadline.
 *
 * A slot runs one task at a time, on a new thread each time, so a stuck slot costs one thread and
 * an idle one none. Everything here keeps errno and is no cancellation point. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Static, all zero at first, and private to tasks.c. */
struct task_slot {
  unsigned generation;
  bool running;
  struct task *task; /* null once its caller has left */
  uint64_t deadline, backoff_until;
};

struct task {
  struct task_slot *slot;
  /* Gets a copy of `data`, which replaces the original if it ends in time. The caller may be gone
   * by then, so the data points to nothing of the caller's. */
  void (*run)(void *data);
  void *data;
  size_t size;
  uint64_t timeout; /* ns without progress */
  /* A task that needs a lock of its caller's ends as soon as the caller gives up, and the next one
   * would be stuck for as long again. So this, unless 0, is the timeout from a miss until a task
   * is on time or 30 s pass without another. */
  uint64_t backoff_timeout;

  /* The result; both start as zero. A task for which no thread can be had is done at once. */
  enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE, TASK_LATE } state;
  bool progressed;
};

/* Runs them all at once, each after any other caller's in its slot, and waits a minute at most. A
 * task is late at once if its slot still runs one that was. */
void tasks_run(struct task *tasks, size_t count);

/* For a task's own thread; elsewhere they do nothing or say false. */
bool task_is_this_thread(void);
void task_progress(void); /* starts the timeout anew */
bool task_abandoned(void);

void tasks_after_fork(void);
