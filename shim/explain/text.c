#include "shim/explain/text.h"

#include "pool/pool.h"
#include "shim/base/host_memory.h"
#include "shim/base/log.h"
#include "shim/base/sizes.h"
#include "shim/base/text.h"
#include "shim/explain/command.h"
#include "shim/observe/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HOLDERS_SHOWN = 4 };

#define SIZE(bytes) size_text(bytes).text

static void say(const char *line) { log_line(LOG_LEVEL_ERROR, "%s", line); }

static void add_cause(char line[LOG_LINE_MAX], const struct failure *failure,
                      const struct holders *holders, enum cause cause) {
#define ADD(...) text_append(line, LOG_LINE_MAX, __VA_ARGS__)
  switch (cause) {
  case CAUSE_TOO_LARGE:
    ADD("the job's data does not fit the card%s",
        failure->counters.spilled && options.mode == MODE_FIT ? " and the host together" : "");
    break;
  case CAUSE_PENDING:
    ADD("%s is freed, but kernels that may use it are still running",
        SIZE(failure->counters.pending));
    break;
  case CAUSE_OTHER_CACHE:
    ADD("another framework in this process holds %s, and may not need it",
        SIZE(failure->flushable));
    break;
  case CAUSE_LIMIT:
    ADD("the job has used up its limit of %s", SIZE(failure->card.limit));
    break;
  case CAUSE_CEILING:
    ADD("the card is full, and the rest is more than the spill ceiling of %s",
        SIZE(amount_bytes(options.spill, failure->card.total)));
    break;
  case CAUSE_NEIGHBOUR:
    ADD("other processes hold %s of the card's %s",
        SIZE(holders->own_row == SIZE_MAX ? holders->proven : holders->others),
        SIZE(failure->card.total));
    break;
  case CAUSE_UNKNOWN_HOLDER:
    ADD("gpushim cannot tell who holds %s of the card's %s: other processes, or this one in memory "
        "that gpushim does not count",
        SIZE(holders->others), SIZE(failure->card.total));
    break;
  case CAUSE_NO_CONTEXT:
    ADD("other processes have most likely left no room; without a context or NVML, gpushim cannot "
        "see how much they hold");
    break;
  case CAUSE_UNKNOWN:
    ADD("the driver refused although %s is free, and gpushim does not know why",
        SIZE(failure->free));
    return;
  case CAUSE_HOST_REFUSED:
    ADD("the card is full, and " HOST_PAGES_REFUSED);
    break;
  case CAUSE_TRACEBACK:
    ADD("the traceback of an earlier error still holds %s of tensors", SIZE(failure->in_traceback));
    break;
  case CAUSE_FRAGMENTATION:
    ADD("the job's data would fit, but %s lies stranded in %s's cache", SIZE(failure->stranded),
        failure->framework);
    break;
  case CAUSE_GROWTH:
    ADD("the job's data has grown at every step, by %s in %s, and no longer fits",
        SIZE(failure->rise.bytes), time_text(failure->rise.ns).text);
    break;
  }
  if (failure->lacks_context) return;
  uint64_t within_reach = plus(failure->counters.live, minus(failure->asked, failure->shortfall));
  if (failure->shortfall)
    ADD("; it needs at least %s more than the %s that it can get, and may need more later",
        SIZE(failure->shortfall), SIZE(within_reach));
  else
    ADD("; it needs more than the %s that it has, and the driver does not say how much",
        SIZE(failure->counters.live));
#undef ADD
}

static void say_sizes(const struct failure *failure) {
  const struct counters *counters = &failure->counters;
  char line[LOG_LINE_MAX] = "  sizes:   ";
  if (failure->whole > failure->asked)
    APPEND(line, "a tensor of %s or more asked, in pages of %s; ", SIZE(failure->whole),
           SIZE(failure->asked));
  else if (failure->asked)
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
  say(line);

  *line = '\0';
  APPEND(line, "  card:    %s, %s free of %s", failure->card.name,
         failure->free_is_guessed ? "an unknown amount" : SIZE(failure->free),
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
  if (failure->counters.spilled)
    APPEND(line, " on the card and %s on the host", SIZE(failure->counters.spilled));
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
           holders->own_row == SIZE_MAX
               ? ", or in this one's contexts, code, graphs and managed memory"
               : " and the driver");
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

/* An idle neighbour is not named if it holds less than both the shortfall and 1% of the card. */
static void say_idle_holder(const struct failure *failure) {
  const struct idle_holder *idle = &failure->idle_holder;
  if (failure->over_limit || !idle->held ||
      idle->held < lesser(failure->shortfall, failure->card.total / 100))
    return;
  log_line(LOG_LEVEL_ERROR, "  idle:    %s (pid %d) holds %s, and has made no call for %s",
           idle->command, idle->pid, SIZE(idle->held), time_text(idle->idle_ns).text);
  log_line(LOG_LEVEL_ERROR, "           `gpushim sleep %d` %s", idle->pid,
           idle->fits ? "moves it off the card, or says why it cannot"
                      : "empties its caches; started with --fit, it would make way by itself");
}

static void say_tensors(const struct failure *failure) {
  if (!failure->tensors) {
    if (failure->framework)
      log_line(LOG_LEVEL_ERROR,
               "  note:    gpushim cannot see inside %s's cache: it counts as live",
               failure->framework);
    return;
  }
  char line[LOG_LINE_MAX] = "";
  APPEND(line, "  PyTorch: %s in tensors, %s unused in its cache", SIZE(failure->tensors),
         SIZE(failure->cache));
  for (size_t i = 0; i < SIZES_SHOWN && failure->sizes[i].count; i++)
    APPEND(line, "%s%" PRIu64 " x %s", i ? ", " : "; most in ", failure->sizes[i].count,
           SIZE(failure->sizes[i].bytes));
  say(line);
}

static const char *const reasons[] = {
    [CURE_DRAIN_TIMEOUT] = "waits longer for the kernels that may still use freed memory",
    [CURE_FLUSH] = "lets gpushim ask the other framework to empty its cache",
    [CURE_LIMIT] = "the card has room, and this is all that it can give the job",
    [CURE_WAIT] = "waits for the other processes to free memory or end, then runs at full speed",
    [CURE_FIT] =
        "keeps what is needed next on the card and the rest in host memory, which is slower",
    [CURE_SPILL] = "a ceiling: only what does not fit goes to host memory, which is much slower",
    [CURE_UNSET] = "runs without the variable that holds the setting",
    [CURE_NONE_CANNOT_SPILL] = "the memory is in use, and this call cannot spill to host memory",
    [CURE_NONE_HOST_FULL] = "the memory is in use, and the host has too little to spill to",
};

#define CLEAR_TRACEBACK "import sys, traceback; traceback.clear_frames(sys.last_traceback)"

/* Callers hold explain.c's lock, and the failing thread's stack may be short. */
static void say_cures(int device, const char *text, const struct diagnosis *diagnosis) {
  static struct job job;
  static struct command commands[CURES_MAX];
  const char *cures[CURES_MAX + 1];
  size_t count = 0;
  if (diagnosis->cause == CAUSE_TRACEBACK) {
    say("  cure:    " CLEAR_TRACEBACK);
    say("           (Python: run it in the same session, then try again)");
    cures[count++] = CLEAR_TRACEBACK;
  }
  job_find(&job);
  bool is_whole = true;
  for (size_t i = 0; i < diagnosis->count; i++) {
    is_whole &= command_compose(&commands[i], &job, &diagnosis->cures[i]);
    log_line(LOG_LEVEL_ERROR, "  %s    %s", count ? "or:  " : "cure:", commands[i].text);
    log_line(LOG_LEVEL_ERROR, "           (%s)", reasons[diagnosis->cures[i].cure]);
    cures[count++] = commands[i].text;
  }
  if (!is_whole)
    say("  note:    the job's command does not fit on a line: put it in the place of COMMAND");
  else if (diagnosis->count && job.note)
    log_line(LOG_LEVEL_ERROR, "  note:    %s", job.note);
  trace_diagnosis(device, text, cures, count);
}

void explanation_log(const struct failure *failure, const struct nvml_processes *processes) {
  struct holders holders = find_holders(failure, processes, (uint32_t)getpid());
  struct diagnosis diagnosis = diagnose(failure, &holders, &options);
  char text[LOG_LINE_MAX] = "";
  add_cause(text, failure, &holders, diagnosis.cause);
  log_line(LOG_LEVEL_ERROR, "out of memory on device %d: %s", failure->card.ordinal, text);
  say_sizes(failure);
  say_request(failure);
  say_steps(failure);
  say_ours(failure, &holders);
  say_tensors(failure);
  if (!failure->free_is_guessed) say_others(&holders, processes);
  say_idle_holder(failure);
  say_cures(failure->card.ordinal, text, &diagnosis);
  bool has_cure = diagnosis.count || diagnosis.cause == CAUSE_TRACEBACK;
  if (diagnosis.cause == CAUSE_UNKNOWN) {
    if (!has_cure)
      say("  cure:    no option is known to help; look for a cap on a memory pool, `ulimit -v`, or "
          "a very large module or kernel stack");
  } else if (failure->host_refused) {
    log_line(LOG_LEVEL_ERROR, "  %s    " HOST_PAGES_CURE, has_cure ? "or:  " : "cure:");
    say("           (" HOST_PAGES_REFUSED ", which --fit and --spill need)");
  } else if (!has_cure) {
    log_line(LOG_LEVEL_ERROR, "  cure:    no option would help (%s); make the job smaller",
             reasons[diagnosis.cures[0].cure]);
  }
  if (diagnosis.cause == CAUSE_GROWTH)
    say("  note:    if it never stops growing, more room only delays this; --stacks names the "
        "line");
}

static bool sets_fraction(const char *variable) {
  const char *value = getenv(variable);
  return value && strstr(value, "per_process_memory_fraction");
}

void refusal_log(int device, enum framework framework, uint64_t asked) {
  struct advice advice = {.cure = CURE_UNSET};
  const char *cause = "JAX's allocator refused: it stops at its own share of the card";
  const char *call = NULL;
  if (framework == FRAMEWORK_JAX) {
    advice = advise_fit("JAX");
  } else if (framework == FRAMEWORK_TORCH) {
    cause = "PyTorch's own memory fraction refused, before the card was asked";
    call = "torch.cuda.set_per_process_memory_fraction";
    if (sets_fraction("PYTORCH_ALLOC_CONF") || sets_fraction("PYTORCH_CUDA_ALLOC_CONF"))
      advice.before = "env -u PYTORCH_ALLOC_CONF -u PYTORCH_CUDA_ALLOC_CONF ";
  } else {
    cause = "the limit of CuPy's own pool refused, before the card was asked";
    call = "the pool's set_limit";
    if (getenv("CUPY_GPU_MEMORY_LIMIT")) advice.before = "env -u CUPY_GPU_MEMORY_LIMIT ";
  }
  char text[LOG_LINE_MAX] = "";
  APPEND(text, "%s", cause);
  if (asked) APPEND(text, "; the job asked for %s more, and may need more later", SIZE(asked));
  bool helps = advice.before || (!call && options.mode != MODE_FIT);
  log_line(LOG_LEVEL_ERROR, "out of memory on device %d: %s", device, text);
  say_cures(device, text, &(struct diagnosis){.count = helps, .cures = {advice}});
  if (!helps)
    log_line(LOG_LEVEL_ERROR, "  cure:    no option would help; %s%s",
             call ? "remove the call of " : "make the job smaller", call ? call : "");
}
