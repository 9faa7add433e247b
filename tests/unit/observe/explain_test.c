#include "shim/base/clock.h"
#include "shim/base/nvml.h"
#include "shim/base/tasks.h"
#include "shim/explain/explain.h"
#include "shim/options/options.h"
#include "tests/unit/observe/failures.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char log_path[] = "/tmp/gpushim-explain-XXXXXX";

static void start(void) {
  cr_assert(close(mkstemp(log_path)) == 0);
  options.flush = TOGGLE_ON;
  log_configure(LOG_LEVEL_ERROR, log_path);
}

static void stop(void) { unlink(log_path); }

TestSuite(explain, .init = start, .fini = stop);

static const char *logged(void) {
  static char text[1 << 14];
  FILE *file = fopen(log_path, "r");
  cr_assert(file);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

static size_t count(const char *part) {
  size_t found = 0;
  for (const char *at = logged(); (at = strstr(at, part)); at++) found++;
  return found;
}

static void expect_once(const char *part) {
  cr_expect_eq(count(part), 1, "\"%s\" in:\n%s", part, logged());
}

Test(explain, a_full_card) {
  struct failure failure = full_card();
  errno = EDOM;
  explain_failure(&failure);
  cr_expect_eq(errno, EDOM);
  char expected[2048];
  snprintf(expected, sizeof expected,
           "gpushim: out of memory on device 0: the job's data does not fit the card; "
           "it needs at least 512.0 MiB more than the 15.5 GiB that it can get, "
           "and may need more later\n"
           "gpushim:   sizes:   2.0 GiB asked (2147483648 bytes); "
           "14.0 GiB live, 0 B pending, 0 B idle\n"
           "gpushim:   call:    cuMemAlloc from PyTorch in process %d\n"
           "gpushim:   card:    Test Card, 1.5 GiB free of 16.0 GiB\n"
           "gpushim:   tried:   reuse got 0 B, release got 1.0 GiB in 3 ms, drain skipped,\n"
           "gpushim:            compact skipped, flush skipped, wait off, spill off\n"
           "gpushim:   ours:    14.0 GiB; live in PyTorch 13.0 GiB, libcublas 1.0 GiB\n"
           "gpushim:   others:  512.0 MiB in other processes, or in this one's contexts, code, "
           "graphs and managed memory\n"
           "gpushim:   cure:    gpushim run --spill 16G -- ",
           getpid());
  expect_once(expected);
}

Test(explain, neighbours_come_from_nvml) {
  struct failure failure = crowded_card();
  failure.card.uuid[0] = 0xab;
  failure.free = GIB / 2;
  explain_failure(&failure);
  expect_once("ours:    6.0 GiB");
  expect_once("9.5 GiB in other processes; NVML lists pid 5000001 with 9.0 GiB, "
              "pid 5000002 with 512.0 MiB, pid 5000003\n");
  expect_once("cure:    gpushim run --wait 10m -- ");
}

Test(explain, neighbours_are_derived_when_nvml_fails) {
  setenv("TEST_NVML", "broken", 1);
  struct failure failure = crowded_card();
  failure.card.uuid[0] = 0xab;
  explain_failure(&failure);
  expect_once(
      "9.5 GiB in other processes, or in this one's contexts, code, graphs and managed memory\n");
  expect_once("cure:    gpushim run --wait 10m -- ");
  cr_expect_null(dlerror());
}

static void explain_a_known_card(void) {
  struct failure failure = crowded_card();
  failure.card.uuid[0] = 0xab;
  explain_failure(&failure);
}

Test(explain, the_programs_dlerror_is_kept) {
  cr_assert_null(dlopen("libmissing.so", RTLD_NOW));
  explain_a_known_card();
  expect_once("NVML lists");
  cr_expect_not_null(dlerror());
}

Test(explain, a_stuck_nvml_is_left_behind, .timeout = 30) {
  setenv("TEST_NVML", "stuck", 1);
  explain_a_known_card();
  expect_once("cannot tell who holds");
}

__attribute__((visibility("default"))) void *joined_by_a_constructor(void *unused);

void *joined_by_a_constructor(void *unused) {
  explain_a_known_card();
  return unused;
}

static bool a_helper_runs(void) {
  glob_t threads;
  bool found = false;
  cr_assert_eq(glob("/proc/self/task/*/comm", 0, NULL, &threads), 0);
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char name[32];
    FILE *file = fopen(threads.gl_pathv[i], "r");
    if (!file) continue;
    found |= fgets(name, sizeof name, file) && strcmp(name, "gpushim-helper\n") == 0;
    fclose(file);
  }
  globfree(&threads);
  return found;
}

Test(explain, a_busy_loader_is_left_behind_and_nvml_does_not_start_late, .timeout = 30) {
  setenv("TEST_NVML", "forbidden", 1);
  cr_assert(dlopen(getenv("TEST_JOINER"), RTLD_NOW));
  expect_once("cannot tell who holds");
  while (a_helper_runs()) clock_sleep(CLOCK_SECOND / 100);
}

static void fail_on_a_helper(void *unused) { joined_by_a_constructor(unused); }

Test(explain, a_helper_that_fails_gets_the_list_too) {
  static struct task_slot slot;
  tasks_run(&(struct task){&slot, fail_on_a_helper, .timeout = 30 * CLOCK_SECOND}, 1);
  expect_once("NVML lists");
}

Test(explain, without_a_thread_there_is_no_list) {
  pthread_attr_t usual, impossible;
  cr_assert(pthread_getattr_default_np(&usual) == 0 && pthread_attr_init(&impossible) == 0);
  cr_assert(pthread_attr_setstacksize(&impossible, SIZE_MAX / 4) == 0);
  cr_assert(pthread_setattr_default_np(&impossible) == 0);
  explain_a_known_card();
  cr_assert(pthread_setattr_default_np(&usual) == 0);
  expect_once("cannot tell who holds");
}

Test(explain, the_longest_is_short_and_names_one_cure) {
  struct failure failure = full_card();
  failure.framework = "PyTorch";
  failure.over_limit = true;
  failure.card.limit = 15 * GIB;
  failure.steps[STEP_DRAIN] =
      (struct step_report){.state = STEP_TIMED_OUT, .duration = 30 * CLOCK_SECOND};
  for (size_t id = 0; id < LIBRARIES_MAX; id++) failure.live_by_library[id] = 1024;
  failure.live_by_library[6] = GIB;
  explain_failure(&failure);
  cr_expect_leq(count("\n"), EXPLAIN_LINES_MAX);
  expect_once("cure:");
  expect_once("the limit of 15.0 GiB refused the call");
  expect_once("drain got 0 B and timed out after 30.0 s");
  expect_once("other libraries 60.0 KiB");
  expect_once("cannot see inside PyTorch's cache");
}

Test(explain, a_launch_has_no_size_and_may_have_no_cure) {
  struct failure failure = full_card();
  failure.asked = failure.shortfall = 0;
  failure.can_spill = false;
  explain_failure(&failure);
  expect_once("unknown size asked");
  expect_once("no option would help");
}

Test(explain, a_search_is_explained_once_and_another_failure_again) {
  struct failure failure = full_card();
  for (int i = 0; i < 1000; i++, failure.asked--) explain_failure(&failure);
  expect_once("out of memory");
  expect_once("only counted");
  failure.library = 2;
  explain_failure(&failure);
  explain_finish();
  cr_expect_eq(count("out of memory"), 2);
  expect_once("999 more failed");
}

Test(explain, a_last_failure_that_was_only_counted_is_explained_at_exit) {
  struct failure failure = full_card();
  explain_failure(&failure);
  failure.asked = 3 * GIB;
  explain_failure(&failure);
  cr_expect_eq(count("3.0 GiB asked"), 0);
  explain_finish();
  explain_finish();
  expect_once("3.0 GiB asked");
}

Test(explain, without_a_context_nvml_says_what_is_free) {
  struct failure failure = {.function = "cuCtxCreate",
                            .card = {.uuid = {0xab}, .total = 80 * GIB + 2 * MIB},
                            .lacks_context = true,
                            .free_is_guessed = true};
  explain_failure(&failure);
  expect_once("other processes hold 70.0 GiB of the card's 80.0 GiB\n");
  expect_once("10.0 GiB free of 80.0 GiB");
  expect_once("cure:    gpushim run --wait");
}

/* NVML gives us 6 GiB, of which gpushim counts 1, and the others 9.5. */
static void fail_twice_and_exit(uint64_t live, uint64_t free_bytes) {
  struct failure failure = {.function = "cuMemAlloc",
                            .asked = 2 * GIB,
                            .card = {.uuid = {0xab}, .total = 16 * GIB},
                            .counters = {.live = GIB, .held = GIB},
                            .free = GIB / 2};
  explain_failure(&failure);
  failure.asked = 3 * GIB;
  failure.counters.live = failure.counters.held = live;
  failure.free = free_bytes;
  explain_failure(&failure);
  explain_finish();
}

Test(explain, at_exit_our_uncounted_memory_is_still_ours) {
  fail_twice_and_exit(GIB / 2, GIB);
  expect_once("ours:    5.5 GiB");
  cr_expect_eq(count("other processes hold 9.5 GiB"), 2, "%s", logged());
}

Test(explain, at_exit_an_outdated_list_is_not_used) {
  fail_twice_and_exit(GIB, 2 * GIB);
  expect_once("other processes hold");
  expect_once("cannot tell who holds 13.0 GiB");
}

Test(explain, a_child_does_not_explain_its_parents_failures) {
  struct failure failure = full_card();
  explain_failure(&failure);
  explain_failure(&failure);
  explain_after_fork();
  explain_finish();
  expect_once("out of memory");
}

Test(nvml, gives_the_drivers_version) {
  char version[32];
  cr_assert(nvml_driver_version(version, sizeof version));
  cr_expect_str_eq(version, "580.1.2");
}

Test(nvml, knows_a_mig_instance) {
  struct nvml_processes processes;
  cr_assert(nvml_processes((uint8_t[16]){0xcd}, &processes));
  cr_expect_eq(processes.list[0].pid, 5000001);
}

Test(nvml, keeps_the_largest_of_a_long_list) {
  setenv("TEST_NVML", "crowded", 1);
  struct nvml_processes processes;
  cr_assert(nvml_processes((uint8_t[16]){0xab}, &processes));
  cr_assert_eq(processes.count, NVML_PROCESSES_MAX);
  cr_expect_eq(processes.list[0].pid, 5000002);
  for (size_t i = 1; i < NVML_PROCESSES_MAX; i++) cr_expect_eq(processes.list[i].bytes, 302 - i);
}
