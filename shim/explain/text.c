#include "shim/explain/text.h"

#include "pool/pool.h"
#include "shim/base/log.h"
#include "shim/base/sizes.h"
#include "shim/base/text.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { HOLDERS_SHOWN = 4 };

#define SIZE(bytes) size_text(bytes).text

static void say(const char *line) { log_line(LOG_LEVEL_ERROR, "%s", line); }

static void say_headline(const struct failure *failure) {
  const struct counters *counters = &failure->counters;
  char line[LOG_LINE_MAX] = "";
  APPEND(line, "out of memory on device %d: ", failure->card.ordinal);
  if (failure->asked)
    APPEND(line, "%s asked (%" PRIu64 " bytes); ", SIZE(failure->asked), failure->asked);
  else
    APPEND(line, "unknown size asked; ");
  APPEND(line, "%s live, %s pending, %s idle", SIZE(counters->live), SIZE(counters->pending),
         SIZE(counters->idle));
  if (counters->spilled) APPEND(line, ", %s spilled", SIZE(counters->spilled));
  say(line);
}

static void say_request(const struct failure *failure) {
  char line[LOG_LINE_MAX] = "";
  APPEND(line, "  call:    %s from %s", failure->function, library_name(failure->library));
  if (failure->framework) APPEND(line, " (%s's allocator)", failure->framework);
  APPEND(line, " in process %ld", (long)getpid());
  if (failure->shortfall) APPEND(line, ", %s short", SIZE(failure->shortfall));
  say(line);

  *line = '\0';
  APPEND(line, "  card:    %s, %s free of %s", failure->card.name, SIZE(failure->free),
         SIZE(failure->card.total));
  if (failure->card.limit)
    APPEND(line, "; the limit of %s %s", SIZE(failure->card.limit),
           failure->over_limit ? "refused the call" : "was not reached");
  say(line);
}

static void add_step(char line[LOG_LINE_MAX], const char *name, const struct step_report *step) {
  if (!step_ran(step)) {
    text_append(line, LOG_LINE_MAX, "%s %s", name, step->state == STEP_OFF ? "off" : "skipped");
    return;
  }
  text_append(line, LOG_LINE_MAX, "%s got %s", name, SIZE(step->recovered));
  if (step->state == STEP_RAN && step->duration < MILLISECOND) return;
  text_append(line, LOG_LINE_MAX, " %s %s", step->state == STEP_RAN ? "in" : "and timed out after",
              time_text(step->duration).text);
}

static void say_steps(const struct failure *failure) {
  char line[LOG_LINE_MAX] = "  tried:   ";
  for (size_t step = 0; step < STEPS; step++) {
    add_step(line, step_name(step), &failure->steps[step]);
    if (step + 1 < STEPS) APPEND(line, "%s", step == STEP_DRAIN ? "," : ", ");
    if (step != STEP_DRAIN) continue;
    say(line);
    strcpy(line, "           ");
  }
  say(line);
}

static void say_ours(const struct failure *failure, const struct holders *holders) {
  uint64_t live[LIBRARIES_MAX];
  memcpy(live, failure->live_by_library, sizeof live);
  char line[LOG_LINE_MAX] = "";
  APPEND(line, "  ours:    %s", SIZE(holders->ours));
  uint64_t rest = 0;
  for (size_t shown = 0; shown < LIBRARIES_MAX; shown++) {
    uint8_t largest = 0;
    for (unsigned id = 1; id < LIBRARIES_MAX; id++)
      if (live[id] > live[largest]) largest = (uint8_t)id;
    if (!live[largest]) break;
    if (shown < HOLDERS_SHOWN)
      APPEND(line, "%s%s %s", shown ? ", " : "; live in ", library_name(largest),
             SIZE(live[largest]));
    else
      rest += live[largest];
    live[largest] = 0;
  }
  if (rest) APPEND(line, ", other libraries %s", SIZE(rest));
  say(line);
}

static void say_others(const struct holders *holders, const struct nvml_processes *processes) {
  char line[LOG_LINE_MAX] = "";
  APPEND(line, "  others:  %s in other processes", SIZE(holders->others));
  if (holders->doubt)
    APPEND(line, "%s",
           holders->own_row == SIZE_MAX ? " and the driver (contexts, code)" : " and the driver");
  size_t shown = 0;
  for (size_t i = 0; i < processes->count; i++) {
    const struct nvml_process *process = &processes->list[i];
    if (i == holders->own_row || process->pid == (uint32_t)getpid()) continue;
    if (shown++ >= HOLDERS_SHOWN) continue;
    APPEND(line, "%spid %" PRIu32, shown > 1 ? ", " : "; NVML lists ", process->pid);
    if (process->bytes) APPEND(line, " with %s", SIZE(process->bytes));
  }
  if (shown > HOLDERS_SHOWN) APPEND(line, " and %zu more", shown - HOLDERS_SHOWN);
  say(line);
}

static const char *const reasons[] = {
    [CURE_DRAIN_TIMEOUT] = "enough is freed already, but kernels that may use it are still running",
    [CURE_FLUSH] = "another framework in this process may have that much in its cache",
    [CURE_LIMIT] = "the card has room, and this is all that it can give the job",
    [CURE_WAIT] = "the call then waits for the other processes to free memory or end",
    [CURE_SPILL] = "a ceiling: only what does not fit goes to host memory, which is much slower",
    [CURE_NONE_CANNOT_SPILL] = "the memory is in use, and this call cannot spill to host memory",
    [CURE_NONE_HOST_FULL] = "the memory is in use, and the host has too little to spill to",
};

static void say_advice(const struct failure *failure, const struct advice *advice) {
  if (failure->framework)
    log_line(LOG_LEVEL_ERROR, "  note:    gpushim cannot see inside %s's cache: it counts as live",
             failure->framework);
  if (*advice->setting)
    log_line(LOG_LEVEL_ERROR, "  cure:    %s (%s)", advice->setting, reasons[advice->cure]);
  else
    log_line(LOG_LEVEL_ERROR, "  cure:    no option would help (%s); make the job smaller",
             reasons[advice->cure]);
}

void explanation_log(const struct failure *failure, const struct nvml_processes *processes) {
  struct holders holders = find_holders(failure, processes, (uint32_t)getpid());
  struct advice advice = advise(failure, &holders, &options);
  say_headline(failure);
  say_request(failure);
  say_steps(failure);
  say_ours(failure, &holders);
  say_others(&holders, processes);
  say_advice(failure, &advice);
}
