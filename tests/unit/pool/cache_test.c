#include "tests/unit/pool/fixture.h"

static uint64_t length_of(uint64_t address) { return model_block(&rig->model, address)->bytes; }

RIG_TEST(cache, a_free_waits_and_the_block_serves_again) {
  uint64_t address = get(NO_STREAM, 4 * MIB);
  rig_use(rig, 2, address);
  put(NO_STREAM, address);
  cr_assert_eq(stream_of(2)->done, 1);
  cr_assert_eq(totals().idle, 4 * MIB);
  cr_assert_eq(get(NO_STREAM, 4 * MIB), address);
  cr_assert_eq(calls(CALL_BLOCK_CREATE), 1);
}

RIG_TEST(cache, takes_a_slightly_larger_block_but_never_splits_one) {
  uint64_t address = get(NO_STREAM, 64 * MIB);
  put(NO_STREAM, address);
  cr_assert_neq(get(NO_STREAM, 16 * MIB), address);
  cr_assert_eq(get(NO_STREAM, 56 * MIB), address);
}

RIG_TEST(cache, slack_stays_under_a_hundredth_of_the_card) {
  leave_idle(NO_STREAM, 16, 12 * MIB);
  uint64_t slack = 0;
  for (int i = 0; i < 16; i++) slack += length_of(get(NO_STREAM, 8 * MIB)) - 8 * MIB;
  cr_assert_gt(slack, 0);
  cr_assert_lt(slack, CARD / 100);
}

RIG_TEST(cache, slack_is_a_share_of_the_limit_the_room_and_the_live_bytes) {
  for (int bound = 0; bound < 3; bound++) {
    struct pool_settings settings = rig_settings(80 * GIB);
    if (bound == 0) settings.limit = GIB;
    start_with(settings);
    if (bound == 1) rig->model.foreign = 78 * GIB;
    uint64_t bytes = bound == 2 ? 1200 * MIB : 60 * MIB;
    leave_idle(NO_STREAM, 1, bytes / 2 * 3);
    cr_assert_eq(totals().idle, bytes / 2 * 3);
    cr_assert_eq(length_of(get(NO_STREAM, bytes)), bytes);
  }
}

RIG_TEST(cache, a_long_block_needs_no_others_to_excuse_its_slack) {
  start_with(rig_settings(80 * GIB));
  (void)get(NO_STREAM, 16 * GIB);
  leave_idle(NO_STREAM, 1, 1200 * MIB);
  cr_assert_eq(length_of(get(NO_STREAM, GIB)), GIB);
  cr_assert_eq(length_of(get(NO_STREAM, 1150 * MIB)), 1200 * MIB);
}

RIG_TEST(cache, a_block_stays_in_its_context) {
  uint64_t address = get(NO_STREAM, MIB);
  rig->context = 1;
  rig_launch(rig, 1);
  put(NO_STREAM, address);
  cr_assert_eq(stream_of(1)->done, 0, "the free waited in the caller's context");
  cr_assert_neq(get(NO_STREAM, MIB), address);
  rig_reset_context(rig, 0);
  cr_assert_eq(rig->pool->budget.held, SLOT_BYTES);
}

RIG_TEST(cache, exported_and_shared_blocks_are_really_freed) {
  uint64_t address = get(NO_STREAM, MIB);
  cache_mark_exported(&rig->pool->cache, address);
  put(NO_STREAM, address);
  rig->caches[0]->shared = true;
  put(NO_STREAM, get(NO_STREAM, MIB));
  cr_assert_eq(calls(CALL_BLOCK_FREE), 2);
  cr_assert_eq(rig->model.held, 0);
}

RIG_TEST(cache, rejects_a_second_free_and_declines_unknown_addresses) {
  struct block_info info;
  uint64_t address = get(NO_STREAM, MIB);
  cr_assert_eq(pool_free(rig->pool, &(struct free_request){0}, address + 512, &info),
               STATUS_DECLINED);
  put(NO_STREAM, address);
  cr_assert_eq(pool_free(rig->pool, &(struct free_request){0}, address, &info), STATUS_INVALID);
  cr_assert_eq(cache_describe(&rig->pool->cache, address, &info), STATUS_INVALID);
  cr_assert_eq(cache_describe(&rig->pool->cache, 512, &info), STATUS_DECLINED);
}

RIG_TEST(cache, each_allocation_has_its_own_serial_size_and_tag) {
  struct block_info info;
  for (uint8_t round = 1; round <= 2; round++) {
    rig->tag = round;
    uint64_t address = get(NO_STREAM, MIB - round);
    for (int query = 0; query < 2; query++)
      cr_assert_eq(cache_describe(&rig->pool->cache, address, &info), STATUS_OK);
    cr_assert(info.serial == round && info.tag == round && info.bytes == MIB - round);
    put(NO_STREAM, address);
  }
}

RIG_TEST(cache, a_free_returns_the_error_of_its_wait) {
  uint64_t address = get(NO_STREAM, MIB);
  rig->model.broken = 1U << CALL_CONTEXT_WAIT;
  cr_assert_eq(rig_free(rig, NO_STREAM, address), MODEL_ERROR);
  cr_assert_eq(totals().live, MIB);
}

RIG_TEST(cache, the_driver_frees_when_waiting_is_not_safe) {
  rig->model.no_context_wait = true;
  put(NO_STREAM, get(NO_STREAM, MIB));
  cr_assert_eq(calls(CALL_BLOCK_FREE), 1);
}

RIG_TEST(cache, a_stream_ordered_free_is_forwarded_and_does_not_wait) {
  uint64_t address = get(NO_STREAM, 4 * MIB);
  rig_use(rig, 0, address);
  put(0, address);
  cr_assert_eq(stream_of(0)->done, 0);
  cr_assert_eq(totals().forwarded, 4 * MIB);
}

RIG_TEST(cache, postponed_frees_retire_and_serve_oldest_first) {
  rig->postpone = true;
  uint64_t addresses[3];
  for (int i = 0; i < 3; i++) {
    addresses[i] = get(NO_STREAM, 4 * MIB);
    rig_use(rig, 0, addresses[i]);
    put(NO_STREAM, addresses[i]);
  }
  cr_assert_eq(stream_of(0)->done, 0);
  cr_assert_eq(totals().pending, 12 * MIB);
  model_run(&rig->model);
  for (int i = 0; i < 3; i++) cr_assert_eq(get(NO_STREAM, 4 * MIB), addresses[i]);
}

RIG_TEST(cache, pending_blocks_serve_before_they_pile_up) {
  rig->postpone = true;
  rig_park(rig, 0, false);
  for (int i = 0; i < 200; i++) put(NO_STREAM, get(NO_STREAM, 4 * MIB));
  cr_assert(rig->model.parked);
  cr_assert_leq(rig->model.held, CARD / 50 + 8 * MIB);
}

RIG_TEST(cache, without_context_events_a_postponed_free_waits) {
  rig->postpone = rig->model.no_context_events = true;
  rig_launch(rig, 0);
  put(NO_STREAM, get(NO_STREAM, MIB));
  cr_assert_eq(stream_of(0)->done, 1);
  cr_assert_eq(totals().idle, MIB);
}

RIG_TEST(cache, an_absurd_request_fails_without_a_driver_call) {
  cr_assert_eq(rig_allocate(rig, NO_STREAM, UINT64_MAX), 0);
  cr_assert_eq(rig_allocate(rig, 0, UINT64_MAX), 0);
  cr_assert_eq(calls(CALL_BLOCK_CREATE) + calls(CALL_PAGE_CREATE), 0);
}
