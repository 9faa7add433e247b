/* Which acts race each other. Each case ends by checking that nothing was lost on the way. */
#include "include/gpushim.h"
#include "tests/stress/threads/race.h"

#include <unistd.h>

/* The library's own thread ticks as often as it can, and always has something to give back. */
#define BUSY_TICK "GPUSHIM_IDLE=10ms"
/* A forked child has none of the threads that know where the parent's host memory is. */
#define NO_LEAK_CHECK "LSAN_OPTIONS=detect_leaks=0"

static void expect_nothing_left(void) {
  struct gpushim_counters counters;
  start();
  free_passed_blocks();
  OK(cuCtxSynchronize());
  EXPECT(gpushim_read_counters(0, &counters));
  EQUAL(counters.live, 0);
  if (gpushim_read_counters(1, &counters)) EQUAL(counters.live, 0);
  EVENTUALLY((gpushim_trim(-1), gpushim_read_counters(0, &counters) && !counters.held));
  EQUAL(counters.pending + counters.idle + counters.spilled, 0);
  EQUAL(sim_count_objects().mappings + sim_count_objects().handles, 0);
}

CASE(both_stores_and_frees_across_threads, PRELOADED, .env = {BUSY_TICK}) {
  RACE(churn_plain, churn_plain, churn_ordered, churn_ordered, pass_blocks, pass_blocks,
       churn_forwarded, trim);
  expect_nothing_left();
}

CASE(queries, POOLING, .env = {BUSY_TICK}) {
  RACE(churn_ordered, churn_plain, pass_blocks, query_own, query_own, query_others, read_figures);
  expect_nothing_left();
}

/* The live blocks always fit, so no request may fail. */
CASE(the_ladder, POOLING, .env = {BUSY_TICK, "SIM_MEMORY=2G"}, .talks = true,
     .each = {"GPUSHIM_FLUSH=on", "GPUSHIM_SPILL=1G", "GPUSHIM_WAIT=50ms"}) {
  RACE(take_a_quarter, take_a_quarter, take_a_quarter, churn_ordered, churn_plain, read_figures);
  expect_nothing_left();
}

CASE(failures_are_explained_and_traced, POOL, .talks = true,
     .env = {BUSY_TICK, "SIM_MEMORY=1G", "GPUSHIM_TRACE=trace", "GPUSHIM_STATS=stats"}) {
  RACE(ask_for_too_much, ask_for_too_much, cycle_callback, cycle_callback, churn_ordered,
       churn_plain, pass_blocks);
  expect_nothing_left();
}

CASE(captures, POOLING, .env = {BUSY_TICK}) {
  RACE(capture, capture, churn_plain, churn_ordered, pass_blocks, pass_blocks, trim);
  expect_nothing_left();
}

CASE(streams_threads_and_pools_end, POOL, .env = {BUSY_TICK}) {
  RACE(cycle_stream, cycle_stream, cycle_thread, cycle_thread, cycle_pool, cycle_pool,
       churn_ordered, trim);
  expect_nothing_left();
}

CASE(contexts_end, POOLING, .env = {BUSY_TICK, "SIM_DEVICES=2"}) {
  RACE(cycle_context, cycle_context, reset_device, cycle_stream, churn_ordered, churn_plain,
       churn_forwarded, read_figures, trim);
  expect_nothing_left();
}

CASE(a_primary_context_comes_and_goes, POOLING, .env = {BUSY_TICK, "SIM_DEVICES=2"}) {
  RACE(share_device, share_device, share_device, cycle_context_on_other_device, churn_plain, trim);
  expect_nothing_left();
}

CASE(green_contexts_revive_a_primary_one, POOLING, .env = {BUSY_TICK, "SIM_DEVICES=2"}) {
  RACE(share_device, share_device_as_green, share_device_as_green, churn_plain, trim);
  expect_nothing_left();
}

#define EVERYTHING                                                                                 \
  take_a_quarter, take_a_quarter, churn_plain, churn_ordered, pass_blocks, pass_blocks,            \
      query_others, read_figures, cycle_stream, cycle_thread, cycle_pool, cycle_context,           \
      reset_device, capture
#define CROWDED_AND_WATCHED                                                                        \
  .talks = true, .env = {BUSY_TICK,       NO_LEAK_CHECK,         "SIM_MEMORY=3G",                  \
                         "SIM_DEVICES=2", "GPUSHIM_TRACE=trace", "GPUSHIM_STATS=stats"}

CASE(fork_amid_everything, POOLING, CROWDED_AND_WATCHED) {
  RACE(EVERYTHING, fork_child);
  expect_nothing_left();
}

CASE(exit_amid_everything, HELPER) { START(EVERYTHING); }

CASE(the_process_exits, POOLING, CROWDED_AND_WATCHED) {
  EQUAL(run_helper("exit_amid_everything"), 0);
  EQUAL(access("trace", R_OK), 0);
}
