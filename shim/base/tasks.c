#include "shim/base/tasks.h"

#include "shim/base/scope.h"
#include "shim/base/symbols.h"
#include "shim/base/thread.h"
#include "shim/base/wait.h"

#include <string.h>

#define WAIT_MAX (60 * CLOCK_SECOND)
#define BACKOFF_LASTS (30 * CLOCK_SECOND)

/* Over the slots and the tasks in them. Never held while a task runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct condition changed;
static unsigned generation; /* counts forks; a slot with another value dates from before one */
static _Thread_local struct task_slot *own_slot __attribute__((tls_model("initial-exec")));

bool task_is_this_thread(void) { return own_slot != NULL; }

__attribute__((noinline)) static void extend_deadline(void) {
  SCOPED_LOCK(&lock);
  if (!own_slot->task) return;
  own_slot->task->progressed = true;
  own_slot->deadline = clock_now() + own_slot->task->timeout;
}

void task_progress(void) {
  if (own_slot) extend_deadline();
}

bool task_abandoned(void) {
  if (!own_slot) return false;
  SCOPED_LOCK(&lock);
  return !own_slot->task;
}

void tasks_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  generation++;
  if (own_slot) *own_slot = (struct task_slot){.generation = generation, .running = true};
}

static void run_on_copy(struct task_slot *slot) {
  pthread_mutex_lock(&lock);
  struct task task = slot->task ? *slot->task : (struct task){0};
  max_align_t copy[task.size / sizeof(max_align_t) + 1];
  if (task.size) memcpy(copy, task.data, task.size);
  pthread_mutex_unlock(&lock);
  if (task.run) task.run(copy);
  SCOPED_LOCK(&lock);
  if (slot->task && task.size) memcpy(task.data, copy, task.size);
}

static void finish(void *state) {
  struct task_slot *slot = state;
  own_slot = NULL;
  /* glibc frees a pending dlerror only in the thread's last steps, which an exit may overtake. */
  dlerror_clear();
  SCOPED_LOCK(&lock);
  if (slot->task) {
    slot->task->state = TASK_DONE;
    slot->backoff_until = 0;
  }
  slot->task = NULL;
  slot->running = false;
  condition_broadcast(&changed);
}

static void *helper_main(void *slot) {
  own_slot = slot;
  /* During finalisation, Python ends a thread that wants the GIL. Later releases, such as 3.14,
   * hang it instead, and it counts as stuck. */
  pthread_cleanup_push(finish, slot);
  run_on_copy(slot);
  pthread_cleanup_pop(1);
  return NULL;
}

/* Under the lock. Returns when to look at the task again, or WAIT_FOREVER once it has a result. */
static uint64_t advance(struct task *task, uint64_t limit) {
  struct task_slot *slot = task->slot;
  uint64_t now = clock_now();
  if (slot->generation != generation) *slot = (struct task_slot){.generation = generation};
  if (task->state == TASK_QUEUED && !slot->running) {
    slot->deadline = now + (now < slot->backoff_until ? task->backoff_timeout : task->timeout);
    slot->running = thread_start("gpushim-helper", helper_main, slot);
    slot->task = slot->running ? task : NULL;
    task->state = slot->running ? TASK_RUNNING : TASK_DONE;
  }
  if (task->state == TASK_DONE || task->state == TASK_LATE) return WAIT_FOREVER;
  uint64_t deadline = slot->deadline < limit ? slot->deadline : limit;
  if (slot->task && now < deadline) return deadline;

  if (task->state == TASK_RUNNING) {
    slot->task = NULL;
    if (task->backoff_timeout) slot->backoff_until = now + BACKOFF_LASTS;
    condition_broadcast(&changed);
  }
  task->state = TASK_LATE;
  return WAIT_FOREVER;
}

void tasks_run(struct task *tasks, size_t count) {
  uint64_t limit = clock_now() + WAIT_MAX;
  SCOPED_LOCK(&lock);
  for (;;) {
    uint64_t earliest = WAIT_FOREVER;
    for (size_t i = 0; i < count; i++) {
      uint64_t deadline = advance(&tasks[i], limit);
      if (deadline < earliest) earliest = deadline;
    }
    if (earliest == WAIT_FOREVER) return;
    condition_wait(&changed, &lock, earliest);
  }
}
