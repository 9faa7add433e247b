/* Runs its arguments as actions on the statistics and the trace, for files_test.py. */
#include "shim/base/clock.h"
#include "shim/cuda/cards.h"
#include "shim/observe/stats.h"
#include "shim/observe/trace.h"
#include "shim/options/options.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, PAIRS = 20000 };

static void open_both(void) {
  stats_open();
  trace_open();
}

static void close_both(void) {
  stats_write(STATS_EXIT);
  trace_close();
}

static void run_out(void) { stats_write(STATS_OUT_OF_MEMORY); }

/* One event of every kind, ending in a failure. */
static void story(void) {
  struct card card;
  struct counters counters;
  device_describe(0, &card, &counters);
  trace_device(&card);
  trace_allocate(0, 0x7f0000000000, 64 * MIB, TRACE_PLAIN, 1);
  trace_allocate(0, 0x302000000, 32 * MIB, TRACE_ORDERED, 2);
  trace_free(0, 0x302000000, 32 * MIB, 2);
  counters = (struct counters){.live = 64 * MIB,
                               .pending = 32 * MIB,
                               .held = 96 * MIB,
                               .peak_held = 96 * MIB,
                               .allocations = 2,
                               .frees = 1};
  trace_counters(0, &counters);
  trace_counters(0, &counters);
  uint64_t start = clock_now();
  clock_sleep(100000);
  trace_step(0, "drain", start, clock_now(), 32 * MIB);
  trace_pause(0, start, clock_now(), 8 * MIB);
  for (int i = 0; i < 2; i++)
    trace_paging(0, &(struct traffic){.on_card = 56 * MIB,
                                      .away = 6 * MIB,
                                      .in_place = 2 * MIB,
                                      .to_card = 2 * MIB,
                                      .to_host = 10 * MIB,
                                      .stalled_ns = 300000,
                                      .in_place_ns = 40000,
                                      .steps = 1});
  trace_cost(0, &counters, "the answer", "the advice");
  trace_rescue(0, "cuMemCreate", 16 * MIB, 6);
  trace_allocate(0, 0, 16 * MIB, TRACE_MAPPED, 6);
  trace_failure(0, "cuLaunchKernel", 0, 1);
}

/* Sizes count up, so that a lost or misplaced event shows. */
static void *churn_device(void *device) {
  for (uint64_t size = 1; size <= PAIRS; size++) {
    trace_allocate(*(int *)device, size << 9, size, TRACE_PLAIN, 1);
    trace_free(*(int *)device, size << 9, size, 1);
    if (size % 1000 == 0) trace_rescue(*(int *)device, "cuMemAlloc", size, 1);
  }
  return NULL;
}

static void churn(void) { churn_device(&(int){0}); }

static void threads(void) {
  pthread_t ids[THREADS];
  int devices[THREADS];
  for (int i = 0; i < THREADS; i++) {
    devices[i] = i;
    if (pthread_create(&ids[i], NULL, churn_device, &devices[i]) != 0) abort();
  }
  trace_flush();
  for (int i = 0; i < THREADS; i++) pthread_join(ids[i], NULL);
}

static void child(void) {
  pid_t pid = fork();
  if (pid == 0) {
    stats_after_fork();
    trace_after_fork();
    open_both();
    story();
    close_both();
    _exit(0);
  }
  int status = 1;
  if (waitpid(pid, &status, 0) != pid || status) abort();
}

static void await_input(void) {
  puts("ready");
  fflush(stdout);
  (void)getchar();
}

static void leave_folder(void) {
  if (chdir("/") != 0) abort();
}

/* As a daemon might: every descriptor then belongs to the program's own file. */
static void take_descriptors(void) {
  int own = open("own", O_WRONLY | O_CREAT, 0600);
  for (int descriptor = 3; descriptor < 32; descriptor++) dup2(own, descriptor);
}

static void become_rank(void) { setenv("RANK", "3", 1); }

static void die(void) { raise(SIGKILL); }

static const struct {
  const char *name;
  void (*run)(void);
} actions[] = {{"open", open_both},  {"close", close_both},  {"oom", run_out},
               {"story", story},     {"churn", churn},       {"threads", threads},
               {"child", child},     {"await", await_input}, {"chdir", leave_folder},
               {"die", die},         {"flush", trace_flush}, {"take", take_descriptors},
               {"rank", become_rank}};

/* An argument that is no action only shows up in the command line. */
int main(int argc, char **argv) {
  options_load();
  for (int i = 1; i < argc; i++) {
    for (size_t a = 0; a < sizeof actions / sizeof *actions; a++) {
      if (strcmp(argv[i], actions[a].name) != 0) continue;
      errno = EDOM;
      actions[a].run();
      bool only_ours = actions[a].run == open_both || actions[a].run == close_both;
      if (only_ours && errno != EDOM) abort();
    }
  }
  return 0;
}
