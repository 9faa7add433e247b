/* Options as people type them, and where the log goes. */
#include "tests/support/harness/program.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static bool caches(void) {
  start();
  OK(cuMemFree(allocate(4 * MIB)));
  return sim_count_objects().blocks == 1;
}

static void run_out_of_memory(void) {
  CUdeviceptr block = 0;
  start();
  REFUSED(cuMemAlloc(&block, 2 * CARD), OUT_OF_MEMORY);
}

CASE(a_choice_may_be_typed_loosely, POOL,
     .each = {"GPUSHIM_MODE=OFF", "GPUSHIM_MODE= Rescue ", "GPUSHIM_MODE=\"off\"",
              "GPUSHIM_MODE='rescue'", "GPUSHIM_MODE=off\r"}) {
  EXPECT(!caches());
}

CASE(a_time_may_be_typed_loosely, POOL,
     .each = {"GPUSHIM_IDLE=500ms", "GPUSHIM_IDLE=2 s", "GPUSHIM_IDLE=1M", "GPUSHIM_IDLE= Never\r",
              "GPUSHIM_IDLE=", "GPUSHIM_DRAIN_TIMEOUT='1m'"}) {
  EXPECT(caches());
}

CASE(a_bad_value_gets_one_line_and_the_default, POOL, .says = "banana",
     .each = {"GPUSHIM_MODE=banana", "GPUSHIM_FREE=banana", "GPUSHIM_DRAIN_TIMEOUT=banana",
              "GPUSHIM_IDLE=banana", "GPUSHIM_FILL=banana", "GPUSHIM_LOG=banana"}) {
  EXPECT(caches());
  EQUAL(logged(""), 1);
  EQUAL(logged("GPUSHIM_"), 1);
  EQUAL(logged("expected"), 1);
}

CASE(an_unknown_name_gets_the_nearest, POOL, .env = {"GPUSHIM_MDOE=off"}, .says = "GPUSHIM_MDOE") {
  EXPECT(caches());
  EQUAL(logged("GPUSHIM_MODE"), 1);
}

CASE(off_adds_no_driver_call_and_no_thread, BARE | OFF) {
  start();
  sim_reset_calls();
  OK(cuMemFree(allocate(MIB)));
  OK(cuMemFreeAsync(allocate_on(MIB, NULL), NULL));
  EQUAL(sim_calls(NULL), 4);
  EQUAL(thread_count(), 1);
}

CASE(the_log_can_be_off, POOL, .env = {"GPUSHIM_LOG=off"}) { run_out_of_memory(); }

CASE(debug_logs_each_allocation, PRELOADED, .env = {"GPUSHIM_LOG=debug"}, .talks = true,
     BOTH_STORES) {
  start();
  take(1234567, NULL);
  take(7654321, NULL);
  AT_LEAST(logged("allocate"), 2);
  EXPECT(logged("1234567") && logged("7654321"));
}

CASE(the_log_goes_to_a_file, POOL, .env = {"GPUSHIM_LOG_FILE=log-%p-%q{RANK}", "RANK=3"}) {
  char path[64];
  run_out_of_memory();
  snprintf(path, sizeof path, "log-%d-3", (int)getpid());
  int file = open(path, O_RDONLY);
  EXPECT(file >= 0);
  EQUAL(lines_with(file, "out of memory"), 1);
  close(file);
}

CASE(a_file_that_cannot_be_written_is_named, POOL, .env = {"GPUSHIM_LOG_FILE=missing/log"},
     .says = "=\"missing/log") {
  run_out_of_memory();
  EQUAL(logged("out of memory"), 1);
}

CASE(a_broken_stderr_does_not_end_the_program, POOL) {
  int ends[2];
  int saved = dup(STDERR_FILENO);
  EXPECT(saved >= 0 && pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
  run_out_of_memory();
  EXPECT(dup2(saved, STDERR_FILENO) >= 0);
  EXPECT(caches());
}
