#include "shim/base/clock.h"
#include "shim/explain/advice.h"
#include "tests/unit/observe/failures.h"

#include <criterion/criterion.h>

enum { PID = 42 };

static struct options in_force = {.flush = TOGGLE_ON, .drain_timeout = 30 * CLOCK_SECOND};
static struct nvml_processes processes;

static void expect(const struct failure *failure, enum cure cure, const char *setting) {
  struct holders holders = find_holders(failure, &processes, PID);
  struct advice advice = advise(failure, &holders, &in_force);
  cr_expect_eq(advice.cure, cure);
  cr_expect_str_eq(advice.setting, setting);
}

Test(advice, a_full_card_gets_a_second_cards_worth_of_spill) {
  struct failure failure = full_card();
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
}

Test(advice, a_spill_that_was_too_small_grows_fourfold) {
  struct failure failure = full_card();
  in_force.spill.value = failure.counters.spilled = 16 * GIB;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=72G");
}

Test(advice, a_spill_leaves_the_host_some_room) {
  struct failure failure = full_card();
  failure.host_available = 4 * GIB;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=3G");
  failure.host_available = GIB / 2;
  expect(&failure, CURE_NONE_HOST_FULL, "");
  failure.host_available = 0;
  expect(&failure, CURE_NONE_HOST_FULL, "");
}

Test(advice, a_spill_that_was_allowed_and_failed_is_not_advised_again) {
  struct failure failure = full_card();
  in_force.spill.value = 8 * GIB;
  expect(&failure, CURE_NONE_HOST_FULL, "");
}

Test(advice, nothing_cures_an_absurd_size) {
  struct failure failure = crowded_card();
  failure.asked = failure.shortfall = UINT64_MAX;
  expect(&failure, CURE_NONE_HOST_FULL, "");
}

Test(advice, nothing_cures_a_launch_on_a_full_card) {
  struct failure failure = full_card();
  failure.asked = failure.shortfall = 0;
  failure.can_spill = false;
  expect(&failure, CURE_NONE_CANNOT_SPILL, "");
}

Test(advice, a_longer_drain_only_if_enough_is_pending) {
  struct failure failure = full_card();
  failure.steps[STEP_DRAIN].state = STEP_TIMED_OUT;
  failure.counters.pending = GIB / 4;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
  failure.counters.pending = GIB;
  expect(&failure, CURE_DRAIN_TIMEOUT, "GPUSHIM_DRAIN_TIMEOUT=10m");
  in_force.drain_timeout = 600 * CLOCK_SECOND;
  expect(&failure, CURE_DRAIN_TIMEOUT, "GPUSHIM_DRAIN_TIMEOUT=44m");
}

Test(advice, flush_only_if_it_is_off_and_a_framework_has_enough) {
  struct failure failure = full_card();
  failure.flushable = GIB;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
  in_force.flush = TOGGLE_OFF;
  expect(&failure, CURE_FLUSH, "GPUSHIM_FLUSH=on");
  failure.flushable = GIB / 4;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
}

Test(advice, a_limit_rises_to_what_the_card_can_give) {
  struct failure failure = crowded_card();
  failure.over_limit = true;
  failure.card.limit = 6 * GIB;
  failure.asked = failure.free;
  expect(&failure, CURE_LIMIT, "GPUSHIM_LIMIT=6656M");
  failure.free = GIB;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
}

Test(advice, wait_for_neighbours_once_and_then_spill) {
  struct failure failure = crowded_card();
  expect(&failure, CURE_WAIT, "GPUSHIM_WAIT=10m");
  failure.steps[STEP_WAIT].state = STEP_TIMED_OUT;
  in_force.wait = 600 * CLOCK_SECOND;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
  failure.can_spill = false;
  expect(&failure, CURE_WAIT, "GPUSHIM_WAIT=44m");
}

Test(advice, our_own_memory_is_not_taken_for_a_neighbours) {
  struct failure failure = crowded_card();
  processes = (struct nvml_processes){1, {{PID + 1000, 14 * GIB}}};
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
  processes.count = 0;
  failure.counters.held += 9 * GIB;
  expect(&failure, CURE_SPILL, "GPUSHIM_SPILL=16G");
}

Test(holders, without_nvml_the_others_are_what_is_left) {
  struct failure failure = crowded_card();
  struct holders holders = find_holders(&failure, &processes, PID);
  cr_expect_eq(holders.ours, 5 * GIB);
  cr_expect_eq(holders.others, 19 * GIB / 2);
  cr_expect_eq(holders.doubt, 2 * GIB);
  failure.neighbours = 9 * GIB;
  cr_expect_eq(find_holders(&failure, &processes, PID).doubt, GIB / 2);
}

Test(holders, in_a_container_our_row_is_found_by_its_size) {
  struct failure failure = crowded_card();
  processes = (struct nvml_processes){3, {{900, 8 * GIB}, {901, 11 * GIB / 2}, {PID, GIB}}};
  struct holders holders = find_holders(&failure, &processes, PID);
  cr_expect_eq(holders.own_row, 1);
  cr_expect_eq(holders.others, 9 * GIB);
  cr_expect_eq(holders.doubt, 0);
}

Test(holders, a_row_that_may_be_ours_proves_nothing) {
  struct failure failure = crowded_card();
  processes = (struct nvml_processes){2, {{900, 14 * GIB}, {901, GIB / 2}}};
  struct holders holders = find_holders(&failure, &processes, PID);
  cr_expect_eq(holders.proven, GIB / 2);
  cr_expect_eq(diagnose(&failure, &holders, &in_force).cause, CAUSE_UNKNOWN_HOLDER);
}

Test(holders, what_was_freed_after_the_failure_was_ours) {
  struct failure failure = full_card();
  failure.counters.held = GIB;
  struct holders holders = find_holders(&failure, &processes, PID);
  cr_expect_eq(holders.ours, 14 * GIB);
  cr_expect_eq(diagnose(&failure, &holders, &in_force).cause, CAUSE_TOO_LARGE);
}
