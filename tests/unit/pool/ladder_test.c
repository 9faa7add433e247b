#include "tests/unit/pool/fixture.h"

/* What the fake outer steps do, and what they saw. */
static struct {
  uint64_t cached; /* a block that the flush frees */
  unsigned flushes, polls, leave_at;
  bool defer;
  enum verdict verdict;
} fake;

static bool flush(void *self) {
  (void)self;
  fake.flushes++;
  if (!fake.cached) return false;
  rig_use(rig, 0, fake.cached);
  put(0, fake.cached);
  return true;
}

static bool defer(void *self) {
  (void)self;
  return fake.defer;
}

static enum verdict poll_queue(void *self, uint64_t room) {
  (void)self;
  cr_assert_eq(room, model_room(&rig->model));
  if (++fake.polls == fake.leave_at) rig->model.foreign = 0;
  return fake.verdict;
}

static void start_with_outer_steps(uint64_t limit, uint64_t spill) {
  struct pool_settings settings = rig_settings(CARD);
  settings.limit = limit;
  settings.spill = spill;
  start_with(settings);
  rig->outer = (struct outer_steps){
      .flush = flush, .defer = defer, .poll_queue = poll_queue, .wait = SECOND};
}

RIG_TEST(ladder, gives_back_only_as_much_idle_memory_as_it_needs) {
  rig->accounts[0]->threshold = UINT64_MAX;
  leave_idle(0, 4, GIB);
  (void)get(NO_STREAM, GIB);
  cr_assert_eq(state(STEP_RELEASE), STEP_RAN);
  cr_assert_eq(state(STEP_DRAIN), STEP_NOT_REACHED);
  cr_assert_geq(rig->ladder.report.steps[STEP_RELEASE].recovered, GIB);
  cr_assert_gt(totals().idle, 2 * GIB);
}

RIG_TEST(ladder, gives_cached_blocks_to_the_arena) {
  leave_idle(NO_STREAM, 10, 16 * MIB);
  (void)get(0, CARD);
  cr_assert_eq(totals().idle, 0);
}

RIG_TEST(ladder, drains_only_until_there_is_enough) {
  uint64_t addresses[8];
  for (int i = 0; i < 8; i++) addresses[i] = get(0, CARD / 8);
  for (int i = 0; i < 8; i++) {
    rig_use(rig, 0, addresses[i]);
    put(0, addresses[i]);
  }
  rig->model.pace = 1;
  (void)get(NO_STREAM, CARD / 4);
  cr_assert_eq(stream_of(0)->done, 2);
  cr_assert_eq(rig->ladder.report.steps[STEP_DRAIN].recovered, CARD / 4);
  cr_assert_gt(rig->model.trims, 0);
}

RIG_TEST(ladder, takes_fences_in_any_order) {
  rig_park(rig, 0, false);
  (void)leave_pending(0, 2 * GIB);
  (void)leave_pending(1, 2 * GIB);
  (void)get(NO_STREAM, 2 * GIB);
  cr_assert(rig->model.parked);
  cr_assert_lt(rig->model.slept, SECOND);
}

RIG_TEST(ladder, drains_postponed_and_forwarded_frees) {
  rig->postpone = true;
  for (int stream = NO_STREAM; stream <= 0; stream++) {
    uint64_t address = get(NO_STREAM, 3 * GIB);
    rig_use(rig, 0, address);
    put(stream, address);
    uint64_t ordered = get(1, 2 * GIB);
    cr_assert_eq(state(STEP_DRAIN), STEP_RAN);
    put(1, ordered);
  }
}

RIG_TEST(ladder, a_drain_ends_at_its_deadline) {
  rig_park(rig, 0, false);
  (void)leave_pending(0, CARD);
  cr_assert_eq(rig_allocate(rig, NO_STREAM, GIB), 0);
  cr_assert_eq(rig->status, STATUS_FULL);
  cr_assert_eq(state(STEP_DRAIN), STEP_TIMED_OUT);
  cr_assert(rig->model.slept >= 30 * SECOND && rig->model.slept <= 30 * SECOND + MILLISECOND);
}

RIG_TEST(ladder, does_not_drain_for_a_request_that_cannot_fit) {
  (void)get(0, 2 * GIB);
  (void)leave_pending(0, GIB);
  for (int stream = NO_STREAM; stream <= 0; stream++) {
    cr_assert_eq(rig_allocate(rig, stream, 3 * GIB), 0);
    cr_assert_eq(state(STEP_DRAIN), STEP_SKIPPED);
    cr_assert(state(STEP_FLUSH) == STEP_OFF && state(STEP_WAIT) == STEP_OFF &&
              state(STEP_SPILL) == STEP_OFF);
  }
  cr_assert_eq(rig->model.slept, 0);
}

RIG_TEST(ladder, a_request_above_the_card_disturbs_nothing) {
  start_with_outer_steps(UINT64_MAX, 0);
  leave_idle(NO_STREAM, 1, MIB);
  cr_assert_eq(rig_allocate(rig, NO_STREAM, CARD + 1), 0);
  cr_assert_eq(totals().idle, MIB);
  cr_assert_eq(fake.flushes + fake.polls, 0);
}

RIG_TEST(ladder, serves_a_driver_call_of_unknown_size) {
  leave_idle(NO_STREAM, 1, 64 * MIB);
  (void)leave_pending(0, 2 * GIB);
  struct ladder ladder;
  enum effort effort = EFFORT_PLAIN;
  ladder_start(&ladder, rig->pool, (struct demand){0});
  while (model_room(&rig->model) < CARD && ladder_next(&ladder, &effort)) continue;
  ladder_finish(&ladder);
  cr_assert_eq(model_room(&rig->model), CARD);
}

RIG_TEST(ladder, drains_again_after_a_flush) {
  start_with_outer_steps(UINT64_MAX, 0);
  fake.cached = get(0, 3 * GIB);
  (void)get(NO_STREAM, 2 * GIB);
  cr_assert(fake.flushes == 1 && fake.polls == 0);
  cr_assert(state(STEP_FLUSH) == STEP_RAN && state(STEP_DRAIN) == STEP_RAN);
  cr_assert_eq(rig->ladder.report.steps[STEP_FLUSH].recovered, 3 * GIB);
}

RIG_TEST(ladder, waits_until_a_neighbour_leaves) {
  start_with_outer_steps(UINT64_MAX, CARD);
  rig->model.foreign = 3 * GIB;
  fake.leave_at = 10;
  cr_assert_not(rig_in_arena(get(NO_STREAM, 2 * GIB)));
  cr_assert_eq(fake.polls, 10);
  cr_assert(state(STEP_FLUSH) == STEP_SKIPPED && state(STEP_WAIT) == STEP_RAN);
  cr_assert_eq(state(STEP_SPILL), STEP_NOT_REACHED);
}

RIG_TEST(ladder, waits_without_a_deadline_in_sight) {
  start_with_outer_steps(UINT64_MAX, 0);
  rig->outer.wait = UINT64_MAX;
  rig->model.foreign = 3 * GIB;
  fake.leave_at = 10;
  (void)get(0, 2 * GIB);
  cr_assert_eq(state(STEP_WAIT), STEP_RAN);
}

RIG_TEST(ladder, a_wait_ends_at_its_deadline_or_when_told_to_yield) {
  start_with_outer_steps(UINT64_MAX, 0);
  rig->model.foreign = 3 * GIB;
  fake.verdict = VERDICT_YIELD;
  cr_assert_eq(rig_allocate(rig, 0, 2 * GIB), 0);
  cr_assert(fake.polls == 1 && rig->model.slept == 0);
  fake.verdict = VERDICT_HOLD;
  cr_assert_eq(rig_allocate(rig, 0, 2 * GIB), 0);
  cr_assert_eq(state(STEP_WAIT), STEP_TIMED_OUT);
  cr_assert_eq(rig->model.slept, SECOND);
}

RIG_TEST(ladder, does_not_wait_when_its_own_limit_is_in_the_way) {
  start_with_outer_steps(GIB, 0);
  (void)get(0, GIB);
  cr_assert_eq(rig_allocate(rig, NO_STREAM, 1), 0);
  cr_assert_eq(state(STEP_WAIT), STEP_SKIPPED);
}

RIG_TEST(ladder, a_caller_that_retries_gets_its_failure_before_waiting_and_spilling) {
  start_with_outer_steps(UINT64_MAX, CARD);
  rig->model.foreign = 3 * GIB;
  fake.defer = true;
  cr_assert_eq(rig_allocate(rig, NO_STREAM, 2 * GIB), 0);
  cr_assert(fake.polls == 0 && rig->model.spilled == 0);
  fake.defer = false;
  (void)get(NO_STREAM, 2 * GIB);
  cr_assert(state(STEP_WAIT) == STEP_TIMED_OUT && state(STEP_SPILL) == STEP_RAN);
}

RIG_TEST(ladder, spills_only_the_excess_and_gives_it_back_at_the_free) {
  start_with_outer_steps(2 * GIB, 2 * GIB);
  (void)leave_pending(0, GIB);
  uint64_t address = get(NO_STREAM, 3 * GIB);
  uint64_t excess = GIB + budget_spill_headroom(&rig->pool->budget);
  cr_assert_eq(rig->model.spilled, excess);
  cr_assert_eq(rig->ladder.report.steps[STEP_SPILL].recovered, excess);
  cr_assert_eq(rig_allocate(rig, 0, GIB + 1), 0);
  put(NO_STREAM, address);
  cr_assert_eq(rig->model.spilled, 0);
  pool_shed(rig->pool);
  cr_assert_leq(rig->model.held, CARD / 20);
}

RIG_TEST(ladder, spills_no_more_than_the_host_has) {
  start_with_outer_steps(GIB, CARD);
  rig->model.host = GIB;
  cr_assert_eq(rig_allocate(rig, 0, 3 * GIB), 0);
  (void)get(0, 2 * GIB);
  cr_assert_eq(rig->model.spilled, GIB);
}

RIG_TEST(ladder, drains_for_a_request_that_needs_the_headroom_too) {
  start_with_outer_steps(UINT64_MAX, SLOT_BYTES);
  rig->outer.wait = 0;
  (void)leave_pending(0, GIB);
  (void)get(NO_STREAM, CARD);
  cr_assert_eq(state(STEP_DRAIN), STEP_RAN);
}

RIG_TEST(ladder, drains_for_the_whole_host_page_that_a_pending_block_pins) {
  start_with_outer_steps(SLOT_BYTES, 64 * MIB);
  (void)get(NO_STREAM, SLOT_BYTES);
  rig_park(rig, 0, false);
  (void)leave_pending(0, 64 * MIB);
  uint64_t survivor = get(0, MIB);
  rig_synchronize(rig, 0);
  rig_use(rig, 0, survivor);
  put(0, survivor);
  cr_assert_eq(rig->model.spilled, 16 * MIB);
  (void)get(1, 64 * MIB);
}

/* Stands for a thread that gets its turn just as the ladder asks for the card's room. */
static struct {
  uint64_t block;
  int readings_left;
} rival;

static bool room_after_rival(void *device, uint64_t *bytes) {
  if (--rival.readings_left == 0) {
    put(NO_STREAM, rival.block);
    put(NO_STREAM, get(NO_STREAM, 100 * MIB));
  }
  return model_backend.room(device, bytes);
}

/* The request fits at every moment, so the last attempt must find room. True if the rival ran. */
static bool climb_with_rival_at(int reading) {
  const uint64_t wanted = 150 * MIB;
  struct backend backend = model_backend;
  backend.room = room_after_rival;
  rival.block = get(NO_STREAM, 60 * MIB);
  rig->model.foreign = CARD - 260 * MIB;
  struct ladder ladder;
  enum effort effort = EFFORT_PLAIN;
  ladder_start(&ladder, rig->pool, (struct demand){.bytes = wanted});
  rival.readings_left = reading;
  for (int attempt = 0; ladder.effort != EFFORT_LAST; attempt++) {
    if (attempt < 4) leave_idle(0, 1, MIB); /* a reason to go on */
    rig->pool->budget.backend = &backend;
    cr_assert(ladder_next(&ladder, &effort));
    rig->pool->budget.backend = &model_backend;
  }
  cr_assert_geq(model_room(&rig->model), wanted, "with the rival at reading %d", reading);
  rig->model.foreign = 0;
  return rival.readings_left <= 0;
}

Test(ladder, misses_nothing_that_another_thread_frees_between_two_readings) {
  int reading = 0;
  for (bool ran = true; ran; finish()) {
    start();
    ran = climb_with_rival_at(++reading);
  }
  cr_assert_gt(reading, 3);
}
