/* The gpushim command with the real library. */
#include "tests/integration/locations.h"
#include "tests/support/harness/peer.h"
#include "tests/support/harness/text.h"

#include <signal.h>
#include <stdlib.h>

#define gpushim(status, ...) output_of(status, GPUSHIM_COMMAND, __VA_ARGS__)

CASE(run_sums_up_a_rescue, BARE) {
  setenv("CASE_WAY", formatted("%d", POOL), 1);
  const char *text = gpushim(0, "run", "--", HELPER_COMMAND("allocate_behind_slow_frees"));
  HOLDS(after(text, "gpushim: peak 1"), "GiB, 1 rescue, 0 failures, ");
}

CASE(run_passes_flags_to_the_library, BARE) {
  HOLDS(gpushim(1, "run", "--limit", "7G", HELPER_COMMAND("grow_to_half_the_card")),
        "peak 7.0 GiB, 0 rescues, 1 failure");
  HOLDS(gpushim(0, "run", "--limit", "7G", "--spill=2G", HELPER_COMMAND("grow_to_half_the_card")),
        "and took 1.0 GiB of host memory");
}

CASE(fail_and_be_killed, HELPER) {
  CUdeviceptr block = 0;
  start();
  allocate(10 * GIB);
  REFUSED(cuMemAlloc(&block, 10 * GIB), OUT_OF_MEMORY);
  EXPECT(raise(SIGKILL) == 0);
}

CASE(run_counts_the_failure_that_ended_a_job, BARE) {
  HOLDS(gpushim(128 + SIGKILL, "run", HELPER_COMMAND("fail_and_be_killed")),
        "peak 10.0 GiB, 0 rescues, 1 failure");
}

CASE(run_counts_descendants, BARE) {
  HOLDS(gpushim(0, "run", "sh", "-c", "\"$@\" & \"$@\"; wait", "sh",
                HELPER_COMMAND("grow_to_half_the_card")),
        "2 processes used CUDA");
}

CASE(run_says_if_it_saw_nothing, BARE) {
  HOLDS(gpushim(0, "run", "true"), "no CUDA call was seen");
  HOLDS(gpushim(0, "run", "--mode", "off", HELPER_COMMAND("grow_to_half_the_card")),
        "the mode is off");
}

CASE(doctor_finds_the_hooks, BARE | POOL) {
  const char *text = gpushim(0, "doctor");
  HOLDS(text, "hooks");
  EQUAL(occurrences(text, "problem "), 0);
  setenv("GPUSHIM_MODE", "off", 1);
  HOLDS(gpushim(1, "doctor"), "GPUSHIM_MODE is off");
  setenv("GPUSHIM_LIMIT", "1,5G", 1);
  HOLDS(gpushim(1, "doctor"), "\"1,5G\"");
}

CASE(status_shows_holders_and_waiters, POOL, .env = {SHARED_CARD, "GPUSHIM_WAIT=5m"},
     .talks = true) {
  struct peer holder = peer_start(NULL);
  struct peer waiter = peer_start(NULL);
  peer_take(holder, 12 * GIB);
  EVENTUALLY(occurrences(gpushim(0, "status"), "12.0 GiB"));
  const char *json = gpushim(0, "status", "--json");
  HOLDS(json, formatted("%d", (int)holder.process));
  HOLDS(json, formatted("%zu", 12 * GIB));
  peer_ask(waiter, 6 * GIB);
  EVENTUALLY(occurrences(gpushim(0, "status"), "for 6.0 GiB"));
  peer_kill(holder);
  OK(peer_answer(waiter));
  peer_end(waiter);
  EQUAL(occurrences(gpushim(0, "status", "--json"), "\"pid\""), 0);
}

CASE(report_draws_the_trace_of_a_killed_job, BARE) {
  if (run_program(
          (const char *[]){"sh", "-c", "python3 -c 'import ijson,numpy,plotly' 2>&-", NULL}))
    skip("ijson, NumPy or Plotly is not installed");
  gpushim(128 + SIGKILL, "run", "--trace", "trace.json", HELPER_COMMAND("fail_and_be_killed"));
  gpushim(0, "report", "trace.json", "-o", "page.html");
  HOLDS(contents_of("page.html"), "fail_and_be_killed");
  HOLDS(contents_of("page.html"), "10.0 GiB");
}
