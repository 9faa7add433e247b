#include "shim/explain/explain.h"

#include "shim/base/clock.h"
#include "shim/base/scope.h"
#include "shim/base/sizes.h"
#include "shim/base/tasks.h"
#include "shim/explain/repeats.h"
#include "shim/explain/text.h"
#include "shim/observe/trace.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* NVML is slow at its best, so a miss does not shorten the next wait. */
#define NVML_TIMEOUT (3 * CLOCK_SECOND)

/* Also keeps the lines of two threads apart. Not held while waiting for NVML. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
  struct repeats repeats;
  uint64_t unexplained;     /* since the last explanation */
  struct failure last;      /* valid if there are any */
  struct failure explained; /* the last that was, and NVML's list at that time */
  struct nvml_processes processes;
} state;

static const struct nvml_processes no_processes;

static bool deserves_explanation(const struct failure *failure) {
  /* NVML is too slow to ask about every repeat. */
  struct holders holders = find_holders(failure, &no_processes, 0);
  struct failure_kind kind = {failure->function, failure->card.ordinal, failure->library,
                              failure->over_limit, advise(failure, &holders, &options).cure};
  SCOPED_LOCK(&lock);
  enum response response = repeats_judge(&state.repeats, &kind, clock_now());
  if (response != RESPONSE_EXPLAIN) {
    state.unexplained++;
    state.last = *failure;
  }
  if (response == RESPONSE_MENTION)
    log_line(LOG_LEVEL_ERROR, "another failure of the same kind; for now, these are only counted");
  return response == RESPONSE_EXPLAIN;
}

/* Holds the lock. */
static void explain(const struct failure *failure, const struct nvml_processes *processes) {
  explanation_log(failure, processes);
  state.explained = *failure;
  state.processes = *processes;
  if (state.unexplained)
    log_line(LOG_LEVEL_ERROR, "  earlier: %" PRIu64 " more failed since the last explanation",
             state.unexplained);
  state.unexplained = 0;
}

struct nvml_query {
  uint8_t uuid[16];
  struct nvml_processes processes;
  bool wants_free, has_free;
  uint64_t free;
};

/* On a helper: the failing thread may have a dlerror pending, or be awaited by a constructor that
 * holds the loader's lock. Once the requester has left, the process may be exiting. */
static void list_processes(void *data) {
  struct nvml_query *query = data;
  nvml_processes(query->uuid, &query->processes);
  query->has_free = query->wants_free && nvml_memory(query->uuid, &query->free, &(uint64_t){0});
}

bool explain_failure(const struct failure *failure) {
  if (!(log_enabled(LOG_LEVEL_ERROR) || trace_enabled()) || !deserves_explanation(failure))
    return false;
  static struct task_slot slot;
  struct nvml_query query = {.wants_free = failure->free_is_guessed};
  memcpy(query.uuid, failure->card.uuid, sizeof query.uuid);
  tasks_run(&(struct task){&slot, list_processes, &query, sizeof query, .timeout = NVML_TIMEOUT},
            1);
  SCOPED_LOCK(&lock);
  static struct failure completed; /* the failing thread's stack may be short */
  completed = *failure;
  if (query.has_free) {
    completed.free = query.free;
    completed.free_is_guessed = false;
  }
  explain(&completed, &query.processes);
  return true;
}

void explain_refusal(int device, enum framework framework, uint64_t asked) {
  SCOPED_LOCK(&lock);
  refusal_log(device, framework, asked);
}

void explain_holders(const struct holder_list *list) {
  if (!list->count) return;
  trace_holders(list);
  if (!list->at_failure) return;
  SCOPED_LOCK(&lock);
  for (size_t i = 0; i < list->count; i++)
    log_line(LOG_LEVEL_ERROR, "  %s %s in %" PRIu64 " from %s",
             i ? "        " : "holders:", size_text(list->rows[i].bytes).text, list->rows[i].count,
             list->rows[i].where);
  if (list->keeper && *list->keeper) log_line(LOG_LEVEL_ERROR, "  kept by: %s", list->keeper);
}

static uint64_t uncounted_on_card(const struct failure *failure) {
  return minus(failure->card.total, plus(failure->free, counted_on_card(failure)));
}

/* What NVML says now is no longer what held the card at the last failure. Its list from the last
 * explanation still serves, if only the bytes that gpushim counts had changed in between. */
static void update_processes(void) {
  const struct failure *before = &state.explained, *last = &state.last;
  uint64_t then = uncounted_on_card(before), now = uncounted_on_card(last);
  struct holders holders = find_holders(before, &state.processes, (uint32_t)getpid());
  if (holders.own_row == SIZE_MAX || before->card.ordinal != last->card.ordinal ||
      greater(then, now) - lesser(then, now) > last->card.total / 64)
    state.processes.count = 0;
  else
    state.processes.list[holders.own_row] = (struct nvml_process){
        (uint32_t)getpid(), holders.ours - counted_on_card(before) + counted_on_card(last)};
}

void explain_finish(void) {
  SCOPED_LOCK(&lock);
  if (state.unexplained && state.last.asked != state.explained.asked) {
    state.unexplained--;
    log_line(LOG_LEVEL_ERROR, "the last failure before this process ended:");
    update_processes();
    explain(&state.last, &state.processes);
  }
}

void explain_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  state.repeats = (struct repeats){0};
  state.unexplained = 0;
}
