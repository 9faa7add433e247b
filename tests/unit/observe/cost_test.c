/* The words for a job's cost, and the choice of advice, from made-up counters. */
#include "pool/units.h"
#include "shim/explain/cost.h"

#include <criterion/criterion.h>
#include <string.h>

#define SECONDS(count) (UINT64_C(1000) * MILLISECOND * (count))
#define HAS(words, part) cr_expect(strstr((words).text, part), "%s", (words).text)
#define LACKS(words, part) cr_expect(!strstr((words).text, part), "%s", (words).text)

/* It needs 150% of the card, and waits for 40% of the run. */
static struct counters job(void) {
  return (struct counters){.peak_need = 30 * GIB,
                           .peak_held = 20 * GIB,
                           .peak_spilled = 10 * GIB,
                           .peak_host = 11 * GIB,
                           .stalled_ns = SECONDS(40),
                           .run_ns = SECONDS(100),
                           .later_wait_ns = SECONDS(20),
                           .later_ns = SECONDS(50)};
}

Test(cost, the_answer_tells_what_is_measured_from_what_is_derived) {
  struct counters counters = job();
  cr_expect_str_eq(cost_answer(1, &counters).text,
                   "on device 1 the job needed 30.0 GiB, 150% of the 20.0 GiB that it had on the "
                   "card, and took 11.0 GiB of host memory; the card waited 40.0 s for the bus, "
                   "40% of the run");
  counters.in_place_ns = SECONDS(5);
  HAS(cost_answer(1, &counters),
      "45.0 s for the bus, 45% of the run and 40% of its later steps (5.0 s of that is an est");
}

Test(cost, no_wait_is_named_that_was_none_or_longer_than_the_run) {
  struct counters counters = job();
  counters.stalled_ns = 0;
  LACKS(cost_answer(0, &counters), "waited");
  counters.stalled_ns = counters.in_place_ns = UINT64_MAX;
  HAS(cost_answer(0, &counters), "100.0 s for the bus, 100% of the run");
}

Test(cost, the_warning_needs_half_of_the_run_and_more_than_a_slow_start) {
  struct counters counters = job();
  counters.stalled_ns = SECONDS(50);
  cr_expect_str_empty(cost_warning(0, &counters).text);
  counters.stalled_ns = SECONDS(51);
  HAS(cost_warning(0, &counters), "51% of the run so far");
  counters.stalled_ns = counters.run_ns = SECONDS(2);
  cr_expect_str_empty(cost_warning(0, &counters).text);
}

Test(cost, there_is_no_advice_within_a_tenth_of_the_time_without_waits) {
  struct counters counters = job();
  counters.traffic_unchanged = GIB;
  counters.searches = 1;
  counters.later_wait_ns = SECONDS(10);
  counters.later_ns = SECONDS(110);
  cr_expect_str_empty(cost_advice(&counters).text);
  counters.later_ns = SECONDS(109);
  HAS(cost_advice(&counters), "faster? The program was ready for an out-of-memory error");
}

Test(cost, a_long_start_hides_no_advice) {
  struct counters counters = job();
  counters.batch_need = 20 * GIB;
  counters.run_ns = SECONDS(1000);
  HAS(cost_answer(0, &counters), "4% of the run and 40% of its later steps");
  HAS(cost_advice(&counters), "gradient checkpointing");
}

Test(cost, a_batch_that_would_fit_comes_first_and_only_one_more_follows) {
  struct counters counters = job();
  counters.batch_need = 20 * GIB;
  counters.traffic_changing = 60 * GIB;
  counters.traffic_unchanged = 40 * GIB;
  struct cost_text advice = cost_advice(&counters);
  HAS(advice, "faster? Activations take 20.0 GiB: use gradient checkpointing if this is training, "
              "or else a smaller batch (45% of this one should fit). Data that lasts and changes");
  LACKS(advice, "Weights");
}

Test(cost, no_batch_is_said_to_fit_if_the_rest_is_too_large) {
  struct counters counters = job();
  counters.batch_need = 20 * GIB;
  counters.other_need = 21 * GIB;
  counters.traffic_young = GIB;
  HAS(cost_advice(&counters), "a smaller batch.");
}

Test(cost, checkpointing_is_left_out_where_it_costs_more_than_the_waits) {
  struct counters counters = job();
  counters.batch_need = 20 * GIB;
  counters.later_wait_ns = SECONDS(10);
  HAS(cost_advice(&counters), "smaller batch");
  LACKS(cost_advice(&counters), "checkpointing");
}

Test(cost, the_first_steps_of_a_cache_are_no_activations) {
  struct counters counters = job();
  counters.batch_need = 20 * GIB;
  counters.traffic_young = 20 * GIB;
  counters.traffic_growing = 30 * GIB;
  HAS(cost_advice(&counters), "faster? Data that grows");
  LACKS(cost_advice(&counters), "Activations");
}

Test(cost, a_small_part_of_the_traffic_gets_no_suggestion) {
  struct counters counters = job();
  cr_expect_str_empty(cost_advice(&counters).text);
  counters.traffic_unchanged = 90 * GIB;
  counters.traffic_growing = 10 * GIB;
  HAS(cost_advice(&counters), "faster? Weights");
  LACKS(cost_advice(&counters), "cache");
}
