#include "shim/explain/explain.h"

#include "shim/base/clock.h"
#include "shim/base/guard.h"
#include "shim/base/tasks.h"
#include "shim/explain/repeats.h"
#include "shim/explain/text.h"

#include <inttypes.h>
#include <string.h>

#define NVML_PATIENCE (3 * CLOCK_SECOND)

/* Also keeps the lines of two threads apart. Not held while waiting for NVML. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
  struct repeats repeats;
  uint64_t unexplained;     /* since the last explanation */
  struct failure last;      /* valid if there are any */
  uint64_t explained_bytes; /* asked in the last explanation */
} state;

static const struct nvml_processes no_processes;

static bool deserves_explanation(const struct failure *failure) {
  /* NVML is too slow to ask about every repeat. */
  struct holders holders = find_holders(failure, &no_processes, 0);
  struct failure_kind kind = {failure->function, failure->card.ordinal, failure->library,
                              failure->over_limit, advise(failure, &holders, &options).cure};
  struct guard guard = guard_begin(&lock);
  enum response response = repeats_judge(&state.repeats, &kind, clock_now());
  if (response != RESPONSE_EXPLAIN) {
    state.unexplained++;
    state.last = *failure;
  }
  if (response == RESPONSE_MENTION)
    log_line(LOG_LEVEL_ERROR, "another failure of the same kind; for now, these are only counted");
  guard_end(guard);
  return response == RESPONSE_EXPLAIN;
}

/* Holds the lock. */
static void explain(const struct failure *failure, const struct nvml_processes *processes) {
  explanation_log(failure, processes);
  state.explained_bytes = failure->asked;
  if (state.unexplained)
    log_line(LOG_LEVEL_ERROR, "  earlier: %" PRIu64 " more failed since the last explanation",
             state.unexplained);
  state.unexplained = 0;
}

/* On a helper: the failing thread may have a dlerror pending, or be awaited by a constructor that
 * holds the loader's lock. Once the requester has left, the process may be exiting. */
static unsigned list_processes(enum duty duty, const struct errand *errand) {
  (void)duty;
  struct nvml_processes processes;
  if (nvml_processes(errand->uuid, errand_abandoned, &processes))
    errand_answer(&processes, sizeof processes);
  return 0;
}

void explain_failure(const struct failure *failure) {
  if (!log_enabled(LOG_LEVEL_ERROR) || !deserves_explanation(failure)) return;
  struct nvml_processes processes = {0};
  struct errand errand = {.run = list_processes, .patience = NVML_PATIENCE};
  memcpy(errand.uuid, failure->card.uuid, sizeof errand.uuid);
  errands_run(DUTY_BIT(DUTY_NVML), &errand, &processes);
  struct guard guard = guard_begin(&lock);
  explain(failure, &processes);
  guard_end(guard);
}

void explain_finish(void) {
  struct guard guard = guard_begin(&lock);
  if (state.unexplained && state.last.asked != state.explained_bytes) {
    state.unexplained--;
    log_line(LOG_LEVEL_ERROR, "the last failure before this process ended:");
    /* What NVML says now is no longer what held the card then. */
    explain(&state.last, &no_processes);
  }
  guard_end(guard);
}

void explain_after_fork(void) {
  pthread_mutex_init(&lock, NULL);
  state.repeats = (struct repeats){0};
  state.unexplained = 0;
}
