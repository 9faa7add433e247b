/* Work that may block on the program's locks, run on helper threads and waited for with a deadline.
 *
 * A slot runs one task at a time, on a new thread each time, so a stuck slot costs one thread and
 * an idle one none. Everything here keeps errno and is no cancellation point. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A slot must have static storage and start as all zero. Its fields are private to tasks.c. */
struct task_slot {
  unsigned generation;
  bool running;
  struct task *task; /* null once the task has ended, or tasks_run has given up on it */
  uint64_t deadline, backoff_until;
};

struct task {
  struct task_slot *slot;
  /* Runs on the helper with a copy of the `size` bytes at `data`. The copy is written back if `run`
   * returns in time. A late task outlives tasks_run, so the data must not point to anything that
   * the caller owns. */
  void (*run)(void *data);
  void *data;
  size_t size;
  uint64_t timeout; /* ns without progress */
  /* A shorter timeout in ns, or 0 for none. It replaces `timeout` after a task in this slot was
   * late, until one is on time or 30 s pass with none late. A task that needs a lock which its
   * caller holds is always late, and each would otherwise cost the full timeout. */
  uint64_t backoff_timeout;

  /* The results, which must start as zero. `progressed` says that the task called task_progress. If
   * no thread can be started, the task is TASK_DONE without having run. */
  enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE, TASK_LATE } state;
  bool progressed;
};

/* Runs the tasks in parallel, and returns when each is done or late, after a minute at most. A task
 * first waits for any other caller's task in its slot. It is late at once if the slot is still
 * occupied by a late task. */
void tasks_run(struct task *tasks, size_t count);

/* These three concern the task that the calling thread is running. On any other thread they do
 * nothing, or return false. */
bool task_is_this_thread(void);
void task_progress(void); /* restarts the task's timeout */
/* Whether tasks_run has stopped waiting for the task. */
bool task_abandoned(void);

void tasks_after_fork(void);
