#include "tests/stress/faults/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_UNHARMED = 10, RUN_DEADLINE_S = 30, MOST_FAULTS_SHOWN = 3 };
enum { USUAL_STRIDE = 5, SANITIZED_STRIDE = 29 };

static const struct kind {
  const char *name;
  CUresult code; /* CUDA_SUCCESS if the host fails instead of the driver */
  bool from_then_on;
} kinds[] = {
    {"host", CUDA_SUCCESS, false},
    {"host+", CUDA_SUCCESS, true},
    {"memory", CUDA_ERROR_OUT_OF_MEMORY, false},
    {"memory+", CUDA_ERROR_OUT_OF_MEMORY, true},
    {"unknown", CUDA_ERROR_UNKNOWN, false},
    {"unknown+", CUDA_ERROR_UNKNOWN, true},
};

static const struct kind *kind;
static CUcontext context_before;
static bool is_sheltered, is_exposed;

static void pause_failures(bool paused) {
  is_exposed = !paused;
  sim_fail_pause(paused);
  host_fail_pause(paused);
}

void spare(void) { pause_failures(true); }
void expose(void) { pause_failures(is_sheltered); }

void shelter(bool sheltered) {
  is_sheltered = sheltered;
  spare();
}

bool has_failed(void) { return sim_failures() || host_failures(); }
bool keeps_failing(void) { return has_failed() && kind->from_then_on; }

void step_begin(void) {
  spare();
  OK(cuCtxGetCurrent(&context_before));
  expose();
}

bool step_failed(const char *where, const char *call, CUresult code) {
  spare();
  if (!has_failed()) check_code(where, call, code, CUDA_SUCCESS);
  CUcontext context = NULL;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OK(cuCtxGetCurrent(&context));
  OK(cuThreadExchangeStreamCaptureMode(&mode));
  /* A driver that refuses everything also refuses to put the thread back as it was. */
  if (keeps_failing())
    OK(cuCtxSetCurrent(context_before));
  else if (context != context_before || mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
    fail(where, "%s changed the thread's context or capture mode", call);
  return code != CUDA_SUCCESS;
}

static void retire_some(void) {
  static uint64_t seed;
  (void)sim_retire_random(&seed);
  /* Such a wait may last until its deadline, which is thousands of the usual moments away. */
  if (is_exposed && keeps_failing()) host_skip(100);
}

static _Noreturn void run(void (*scenario)(void), uint64_t nth) {
  alarm(RUN_DEADLINE_S);
  host_on_sleep(retire_some);
  OK(cuInit(0));
  if (kind->code)
    sim_fail(NULL, nth, kind->from_then_on, kind->code);
  else
    host_fail(nth, kind->from_then_on);
  spare();
  scenario();
  bool harmed = has_failed();
  spare();
  expect_recovery();
  /* Failures that last meet the exit handler too. LeakSanitizer has its say after that. */
  if (harmed) expose();
  exit(harmed ? EXIT_SUCCESS : EXIT_UNHARMED);
}

/* FAULT_COUNTS names a file that gets the number of runs. */
static void note_runs(uint64_t runs) {
  const char *path = getenv("FAULT_COUNTS");
  FILE *file = path ? fopen(path, "a") : NULL;
  if (!file) return;
  fprintf(file, "%" PRIu64 "\n", runs);
  fclose(file);
}

static int status_of_run(void (*scenario)(void), uint64_t nth) {
  /* The deadline is for each run, however many there are. */
  alarm(2 * RUN_DEADLINE_S);
  pid_t child = fork();
  if (!child) run(scenario, nth);
  return wait_for(child);
}

static void run_alone(void (*scenario)(void), const char *plan) {
  size_t length = strcspn(plan, ":");
  for (kind = kinds; plan[length] && kind < kinds + COUNT(kinds); kind++)
    if (strlen(kind->name) == length && !strncmp(kind->name, plan, length))
      run(scenario, strtoull(plan + length + 1, NULL, 10));
  fail(HERE, "FAULT_PLAN is \"%s\"; expected a kind and a number, such as memory+:12", plan);
}

/* Every call is refused once for lack of memory, and the other kinds take a sample of the calls. A
 * sanitized process takes many times longer to start and to end, so it samples more thinly. */
static uint64_t stride_of_kind(void) {
  uint64_t sample = getenv("FAULT_EVERY_CALL") ? 1 : USUAL_STRIDE;
  if (is_sanitized()) return !kind->from_then_on && !kind->code ? sample : SANITIZED_STRIDE;
  return !kind->from_then_on && kind->code != CUDA_ERROR_UNKNOWN ? 1 : sample;
}

void sweep(void (*scenario)(void)) {
  const char *plan = getenv("FAULT_PLAN");
  if (plan) run_alone(scenario, plan);
  kind = kinds;
  EQUAL(status_of_run(scenario, 0), EXIT_UNHARMED);
  uint64_t runs = 0;
  unsigned faults = 0;
  for (; kind < kinds + COUNT(kinds); kind++) {
    if (kind->code && kind->from_then_on && setting_is("DRIVER_FAILS", "once")) continue;
    if (!kind->code && getenv("FAULT_SPARE_HOST")) continue; /* coverage counters need memory */
    uint64_t stride = stride_of_kind();
    for (uint64_t nth = 1 + (uint64_t)(kind - kinds) * 7 % stride;; nth += stride, runs++) {
      int status = status_of_run(scenario, nth);
      if (status == EXIT_UNHARMED) break;
      if (status == EXIT_SUCCESS) continue;
      fprintf(stderr, "  status %d with FAULT_PLAN=%s:%" PRIu64 "\n", status, kind->name, nth);
      if (++faults == MOST_FAULTS_SHOWN) _exit(EXIT_FAILURE);
    }
  }
  note_runs(runs);
  EQUAL(faults, 0);
  AT_LEAST(runs, 1);
}
