/* How much may stay idle, and for how long. */
#include "tests/unit/pool/fixture.h"

#define ALLOWANCE (CARD / 20)

static void start_with_idle(uint64_t idle) {
  struct pool_settings settings = rig_settings(CARD);
  settings.idle = idle;
  start_with(settings);
}

RIG_TEST(hoarding, beyond_the_allowance_memory_goes_back_when_it_would_bare) {
  for (int stream = NO_STREAM; stream <= 0; stream++) {
    start();
    leave_idle(stream, 100, 32 * MIB);
    cr_assert_leq(rig->model.held, ALLOWANCE);
    cr_assert_gt(rig->model.held, ALLOWANCE / 2);
  }
}

RIG_TEST(hoarding, the_allowance_grows_when_the_program_asks_again_and_then_lapses) {
  for (int stream = NO_STREAM; stream <= 0; stream++) {
    start();
    for (int round = 0; round < 40; round++) {
      uint64_t taken = rig->pool->budget.taken;
      leave_idle(stream, 1, GIB);
      rig_idle(rig, 500 * MILLISECOND);
      if (round >= 2) cr_assert_eq(rig->pool->budget.taken, taken, "round %d", round);
    }
    rig_idle(rig, 7 * SECOND);
    leave_idle(stream, 1, GIB);
    cr_assert_leq(rig->model.held, ALLOWANCE);
  }
}

RIG_TEST(hoarding, asking_again_much_later_earns_nothing) {
  for (int round = 0; round < 3; round++) {
    leave_idle(NO_STREAM, 1, GIB);
    cr_assert_eq(rig->model.held, 0);
    rig_idle(rig, 3 * SECOND);
  }
}

RIG_TEST(hoarding, the_cache_keeps_its_bound_and_drops_the_oldest_first) {
  uint64_t bytes = 4 * MIB;
  for (; bytes < GIB; bytes = round_up(bytes * 8 / 5, SLOT_BYTES)) {
    for (int again = 0; again < 3; again++) leave_idle(NO_STREAM, 1, bytes);
    cr_assert_leq(rig->model.held, bytes + bytes / 4 + CARD / 50);
  }
  start();
  uint64_t addresses[8];
  for (int i = 0; i < 8; i++) addresses[i] = get(NO_STREAM, 16 * MIB);
  for (int i = 0; i < 8; i++) put(NO_STREAM, addresses[i]);
  (void)get(NO_STREAM, 128 * MIB);
  cr_assert_eq(totals().idle, 112 * MIB);
  cr_assert_eq(get(NO_STREAM, 16 * MIB), addresses[1]);
}

RIG_TEST(hoarding, unused_memory_goes_back_while_the_program_sleeps) {
  leave_idle(NO_STREAM, 1, 16 * MIB);
  put(0, get(0, 16 * MIB));
  uint64_t held = rig->model.held;
  cr_assert_geq(held, 32 * MIB);
  rig_idle(rig, 1900 * MILLISECOND);
  cr_assert_eq(rig->model.held, held);
  rig_idle(rig, 400 * MILLISECOND);
  cr_assert_eq(rig->model.held, 0);
}

RIG_TEST(hoarding, memory_in_use_stays_while_the_rest_goes) {
  leave_idle(0, 8, 16 * MIB);
  uint64_t pages = calls(CALL_PAGE_CREATE);
  for (int i = 0; i < 20; i++) {
    put(0, get(0, 16 * MIB));
    rig_idle(rig, 500 * MILLISECOND);
  }
  cr_assert_eq(rig->model.held, 32 * MIB, "one page");
  cr_assert_eq(calls(CALL_PAGE_CREATE), pages);
}

RIG_TEST(hoarding, the_idle_time_can_be_never_or_zero) {
  start_with_idle(UINT64_MAX);
  leave_idle(NO_STREAM, 1, 16 * MIB);
  rig_idle(rig, 600 * SECOND);
  cr_assert_eq(rig->model.held, 16 * MIB);
  start_with_idle(0);
  leave_idle(NO_STREAM, 1, 16 * MIB);
  leave_idle(0, 1, 64 * MIB);
  cr_assert_eq(rig->model.held, 0);
}

RIG_TEST(hoarding, a_nearly_full_card_leaves_one_page_idle_at_most) {
  leave_idle(NO_STREAM, 4, 16 * MIB);
  leave_idle(0, 4, 16 * MIB);
  rig->model.foreign = model_room(&rig->model) - MIB;
  rig_idle(rig, 100 * MILLISECOND);
  cr_assert_leq(rig->model.held, SLOT_BYTES);
}

RIG_TEST(hoarding, a_postponed_free_goes_back_soon_after_it_retires) {
  rig->postpone = true;
  rig_launch(rig, 0);
  put(NO_STREAM, get(NO_STREAM, GIB));
  model_run(&rig->model);
  rig_idle(rig, 100 * MILLISECOND);
  cr_assert_eq(rig->model.held, 0);
}

RIG_TEST(hoarding, a_postponed_free_goes_back_even_if_a_request_saw_it_retire) {
  rig->postpone = true;
  rig_launch(rig, 0);
  put(NO_STREAM, get(NO_STREAM, GIB));
  model_run(&rig->model);
  (void)get(NO_STREAM, MIB);
  rig_idle(rig, 100 * MILLISECOND);
  cr_assert_eq(rig->model.held, SLOT_BYTES);
}

RIG_TEST(hoarding, a_release_threshold_keeps_more_until_a_trim_or_a_full_card) {
  rig->accounts[0]->threshold = 2 * GIB;
  leave_idle(0, 3, GIB);
  rig_idle(rig, 10 * SECOND);
  cr_assert_eq(rig->model.held, 2 * GIB);
  cr_assert_eq(pool_trim_arena(rig->pool, GIB), GIB);
  rig->model.foreign = model_room(&rig->model);
  rig_idle(rig, 100 * MILLISECOND);
  cr_assert_geq(model_room(&rig->model), CARD / 64);
  (void)pool_trim_arena(rig->pool, 0);
  cr_assert_eq(rig->model.held, 0);
}

RIG_TEST(hoarding, idle_pages_move_to_the_size_class_that_grows) {
  leave_idle(0, 128, MIB);
  (void)get(0, 200 * MIB);
  cr_assert_eq(rig->model.held, 200 * MIB + SLOT_BYTES, "with the guard");
}

RIG_TEST(hoarding, on_a_nearly_full_card_a_block_that_cannot_stay_goes_straight_back) {
  rig->model.foreign = CARD - 64 * MIB;
  for (uint64_t bytes = 256 * KIB; bytes < MIB; bytes += 8 * KIB)
    put(NO_STREAM, get(NO_STREAM, bytes));
  cr_assert_leq(calls(CALL_CONTEXT_WAIT) + calls(CALL_BLOCK_RETURN), calls(CALL_BLOCK_FREE) / 2);
  cr_assert_leq(rig->model.held, SLOT_BYTES);
}
