#include "tests/unit/pool/fixture.h"

/* Leaves the card without a free page. */
static void fill_card(void) { rig->model.foreign += model_room(&rig->model); }

RIG_TEST(arena, maps_pages_on_demand_and_keeps_size_classes_apart) {
  uint64_t medium = get(0, MIB);
  cr_assert_eq(rig->model.held, 8 * MIB);
  uint64_t tiny = get(0, 100);
  cr_assert_neq(medium / SLOT_BYTES, tiny / SLOT_BYTES);
  cr_assert_eq(get(0, 100), tiny + BLOCK_ALIGNMENT);
  cr_assert(arena_contains(&rig->pool->arena, tiny));
  cr_assert_not(arena_contains(&rig->pool->arena, get(NO_STREAM, MIB)));
}

RIG_TEST(arena, large_blocks_get_larger_pages) {
  (void)get(0, GIB);
  cr_assert_eq(calls(CALL_PAGE_CREATE), GIB / (64 * MIB) + 1, "and one for the guard");
  cr_assert_eq(calls(CALL_GRANT), 2);
}

RIG_TEST(arena, a_stream_reuses_its_own_pending_range_without_a_driver_call) {
  for (uint64_t bytes = 512; bytes <= GIB; bytes *= 8) {
    uint64_t address = leave_pending(0, bytes);
    uint64_t attempts = rig->model.attempts;
    cr_assert_eq(get(0, bytes), address);
    cr_assert_eq(rig->model.attempts, attempts);
  }
}

RIG_TEST(arena, another_stream_gets_a_range_once_its_fence_has_retired) {
  uint64_t address = leave_pending(0, 128 * MIB);
  cr_assert_neq(get(1, 128 * MIB), address);
  model_run(&rig->model);
  cr_assert_eq(get(1, 128 * MIB), address);
}

RIG_TEST(arena, pending_neighbours_under_different_fences_serve_as_one) {
  uint64_t first = get(0, 32 * MIB);
  uint64_t second = get(0, 32 * MIB);
  put(0, first);
  rig_launch(rig, 0);
  put(0, second);
  uint64_t held = rig->model.held;
  cr_assert_eq(get(0, 64 * MIB), first);
  cr_assert_eq(rig->model.held, held);
}

RIG_TEST(arena, a_free_without_a_stream_keeps_the_previous_owners_fence) {
  uint64_t address = leave_pending(0, 128 * MIB);
  cr_assert_eq(get(0, 128 * MIB), address);
  put(NO_STREAM, address);
  cr_assert_neq(get(1, 128 * MIB), address);
}

RIG_TEST(arena, rejects_what_is_not_the_start_of_a_live_block) {
  struct arena *arena = &rig->pool->arena;
  struct block_info info;
  uint64_t address = get(0, MIB);
  struct free_request ordered = {.thread = rig, .lane = rig->lanes[0]};
  cr_assert_eq(arena_free(arena, &ordered, address + 512, &info), STATUS_INVALID);
  put(0, address);
  cr_assert_eq(arena_free(arena, &ordered, address, &info), STATUS_INVALID);
  cr_assert_eq(arena_free(arena, &(struct free_request){0}, address, &info), STATUS_INVALID);
}

RIG_TEST(arena, describes_a_block_by_any_of_its_bytes) {
  struct arena *arena = &rig->pool->arena;
  struct block_info info;
  uint64_t address = get(0, 9 * MIB + 1);
  arena_mark(arena, address + MIB, true);
  cr_assert_eq(arena_describe(arena, address + 9 * MIB, &info), STATUS_OK);
  cr_assert(info.address == address && info.marked && info.serial == 1);
  cr_assert_eq(arena_describe(arena, address + 9 * MIB + 1, &info), STATUS_INVALID);
  put(0, address);
  cr_assert_eq(arena_describe(arena, address, &info), STATUS_INVALID);
  cr_assert_eq(arena_describe(arena, get(0, 9 * MIB + 1), &info), STATUS_OK);
  cr_assert(info.address == address && !info.marked && info.serial == 2);
}

RIG_TEST(arena, accounts_keep_exact_marks) {
  uint64_t high[MARKS];
  put(0, get(0, 3 * MIB));
  (void)get(0, MIB);
  cr_assert_eq(account_used(rig->accounts[0], high), MIB);
  cr_assert_eq(high[MARK_USED], 3 * MIB);
  account_reset_mark(rig->accounts[0], MARK_USED);
  rig->account = 1;
  (void)get(0, 5 * MIB);
  cr_assert_eq(account_used(rig->accounts[0], high), MIB);
  cr_assert(high[MARK_USED] == MIB && high[MARK_RESERVED] == 3 * MIB);
}

RIG_TEST(arena, blocks_survive_their_stream_and_their_context) {
  uint64_t address = get(0, MIB);
  uint64_t pending = leave_pending(0, 8 * MIB);
  rig_close_stream(rig, 0);
  cr_assert_neq(get(2, 8 * MIB), pending);
  rig_reset_context(rig, 0);
  rig_use(rig, 1, address);
  cr_assert_eq(get(1, 8 * MIB), pending);
}

RIG_TEST(arena, closed_lanes_serve_again) {
  for (int i = 0; i < 100; i++) {
    (void)leave_pending(0, MIB);
    rig_close_stream(rig, 0);
    model_run(&rig->model);
  }
  cr_assert_eq(rig->model.calls[CALL_EVENT_CREATE] <= 16 &&
                   rig->pool->arena.lanes.next->next == &rig->pool->arena.lanes,
               true);
  cr_assert(list_is_empty(&rig->pool->arena.unused_lanes));
}

RIG_TEST(arena, lanes_past_the_lazy_ones_seal_at_each_free) {
  for (int i = 0; i < LAZY_LANES; i++) {
    cr_assert_not(rig_lane(rig, 0)->eager);
    rig->lanes[0] = NULL;
  }
  put(0, get(0, MIB));
  cr_assert_eq(calls(CALL_EVENT_RECORD), 1);
}

RIG_TEST(arena, a_thread_takes_its_own_lanes_along) {
  struct arena *arena = &rig->pool->arena;
  uint64_t id = rig_lane(rig, 0)->id;
  pool_close_thread(rig->pool, &id, stream_of(0));
  cr_assert_eq(hash_table_get(&arena->open_lanes, id), rig->lanes[0]);
  pool_close_thread(rig->pool, rig->thread, stream_of(0));
  cr_assert_null(hash_table_get(&arena->open_lanes, id));
  rig->lanes[0] = NULL;
}

RIG_TEST(arena, a_launch_seals_its_own_lane_and_the_blocking_ones) {
  put(0, get(0, MIB));
  rig->traits.blocking = true;
  put(1, get(1, MIB));
  put(1, get(1, MIB));
  rig_launch(rig, 2);
  cr_assert(rig->lanes[0]->backlog.fences.open && !rig->lanes[1]->backlog.fences.open);
}

RIG_TEST(arena, memory_freed_before_parked_work_stays_obtainable) {
  uint64_t before = get(0, 3 * GIB);
  uint64_t after = get(0, GIB);
  put(0, before);
  rig_park(rig, 0, false);
  put(0, after);
  (void)get(NO_STREAM, 3 * GIB);
  cr_assert(rig->model.parked);
}

RIG_TEST(arena, a_block_is_found_from_far_inside_and_beside_small_ones) {
  start_with(rig_settings(80 * GIB));
  struct block_info info;
  uint64_t large = get(0, 40 * GIB);
  for (uint64_t offset = 0; offset < 40 * GIB; offset += 3 * GIB + 77) {
    cr_assert_eq(pool_describe(rig->pool, large + offset, &info), STATUS_OK);
    cr_assert_eq(info.address, large);
  }
  rig->check_every = 1024;
  uint64_t first = get(0, 512);
  for (int i = 1; i < 5000; i++) (void)get(0, 512);
  for (uint64_t i = 0; i < 5000; i += 2) put(0, first + 512 * i);
  for (uint64_t i = 0; i < 5000; i++)
    cr_assert_eq(pool_describe(rig->pool, first + 512 * i + 511, &info),
                 i % 2 ? STATUS_OK : STATUS_INVALID);
}

RIG_TEST(arena, nothing_is_recorded_on_a_stream_in_which_another_thread_is_blocked) {
  rig->traits.blocking = true;
  uint64_t address = leave_pending(0, 256 * MIB);
  stream_of(0)->in_call = true;
  (void)get(1, 256 * MIB);
  rig_launch(rig, 1);
  rig_idle(rig, SECOND);
  cr_assert_eq(calls(CALL_EVENT_RECORD), 0);
  stream_of(0)->in_call = false;
  model_run(&rig->model);
  cr_assert_eq(get(1, 256 * MIB), address);
}

static int record_unlocked(struct queue queue, void *event) {
  cr_assert_eq(pthread_mutex_trylock(&rig->pool->arena.lock), 0);
  unlock(&rig->pool->arena.lock);
  LIST_EACH (link, &rig->pool->arena.lanes)
    (void)fences_poll(&OWNER(link, struct lane, member)->backlog.fences);
  return model_event_record(queue, event);
}

static int await_unlocked(struct queue waiter, struct queue queue, void *event) {
  cr_assert_eq(pthread_mutex_trylock(&rig->pool->arena.lock), 0);
  unlock(&rig->pool->arena.lock);
  LIST_EACH (link, &rig->pool->arena.lanes)
    (void)fences_poll(&OWNER(link, struct lane, member)->backlog.fences);
  return model_event_await(waiter, queue, event);
}

RIG_TEST(arena, calls_that_can_block_hold_no_lock_that_other_streams_need) {
  static struct backend backend;
  backend = model_backend;
  backend.event_record = record_unlocked;
  backend.event_await = await_unlocked;
  rig->pool->budget.backend = &backend;
  (void)leave_pending(0, 3 * GIB);
  (void)leave_pending(1, GIB / 2);
  rig->traits.eager = true;
  put(2, get(2, 3 * GIB + GIB / 2));
  rig_close_stream(rig, 1);
  cr_assert_geq(calls(CALL_EVENT_RECORD), 4);
  cr_assert_gt(calls(CALL_EVENT_AWAIT), 0);
}

RIG_TEST(advance, takes_its_own_pending_range_from_any_size_class) {
  uint64_t address = leave_pending(0, CARD);
  cr_assert_eq(get(0, 512), address);
  cr_assert_eq(rig->model.slept, 0);
}

RIG_TEST(advance, makes_the_stream_wait_for_another_instead_of_the_host) {
  uint64_t address = leave_pending(0, CARD);
  cr_assert_eq(get(1, GIB), address);
  cr_assert_eq(calls(CALL_EVENT_AWAIT), 1);
  cr_assert_eq(rig->model.slept, 0);
}

RIG_TEST(advance, drains_instead_if_the_pool_forbids_waits) {
  rig->accounts[0]->may_wait = false;
  (void)leave_pending(0, CARD);
  (void)get(1, GIB);
  cr_assert_eq(calls(CALL_EVENT_AWAIT), 0);
  cr_assert_eq(state(STEP_DRAIN), STEP_RAN);
}

RIG_TEST(advance, prefers_a_running_stream_to_a_stalled_one) {
  uint64_t stalled = get(0, 2 * GIB);
  rig_park(rig, 0, true);
  (void)leave_pending(1, 2 * GIB);
  put(0, stalled);
  (void)get(2, GIB);
  cr_assert(can_finish(2));
}

RIG_TEST(advance, does_not_put_earlier_frees_behind_the_donors_work) {
  uint64_t freed = get(0, 3 * GIB);
  uint64_t own = get(1, GIB);
  rig_park(rig, 0, false);
  put(0, freed);
  rig_use(rig, 1, own);
  put(1, own);
  cr_assert_eq(get(1, 3 * GIB), freed);
  (void)get(NO_STREAM, GIB);
  cr_assert(rig->model.parked);
}

RIG_TEST(advance, stitches_scattered_pending_pages_without_waiting) {
  uint64_t temporaries[15];
  for (int i = 0; i < 15; i++) {
    temporaries[i] = get(0, 256 * MIB);
    (void)get(0, 4 * MIB);
  }
  for (int i = 0; i < 15; i++) {
    rig_use(rig, i % 2, temporaries[i]);
    put(i % 2, temporaries[i]);
  }
  (void)pool_release(rig->pool, UINT64_MAX);
  fill_card();
  uint64_t pages = calls(CALL_PAGE_CREATE);
  uint64_t unmaps = calls(CALL_UNMAP);
  (void)get(2, 3 * GIB);
  cr_assert_eq(rig->model.slept, 0);
  cr_assert_eq(calls(CALL_UNMAP), unmaps, "the old addresses are still in use");
  cr_assert_eq(calls(CALL_PAGE_CREATE), pages);
  model_run(&rig->model);
  pool_collect(rig->pool);
  cr_assert_gt(calls(CALL_UNMAP), unmaps);
}

RIG_TEST(advance, is_not_put_off_by_the_streams_own_spilled_frees) {
  struct pool_settings settings = rig_settings(CARD);
  settings.spill = CARD;
  start_with(settings);
  uint64_t freed = get(0, GIB);
  (void)get(0, 2 * GIB + 900 * MIB);
  uint64_t spilled = get(1, 2 * GIB);
  rig_use(rig, 0, freed);
  put(0, freed);
  rig_use(rig, 1, spilled);
  put(1, spilled);
  (void)get(1, GIB);
  cr_assert_eq(rig->model.slept, 0);
}

RIG_TEST(arena, the_quick_list_rests_while_sizes_do_not_recur) {
  const struct lane *lane = rig_lane(rig, 0);
  int listed = 0;
  for (uint64_t bytes = 1; bytes <= 500; bytes++) {
    put(0, get(0, bytes));
    listed += lane->is_quick;
  }
  cr_assert_leq(listed, 50);
  for (int i = 0; i < 3000; i++) put(0, get(0, KIB));
  cr_assert_geq(lane->allocations, 2000);
}

RIG_TEST(arena, a_long_zone_shares_the_longest_pages) {
  start_with(rig_settings(80 * GIB));
  for (int i = 0; i < 512; i++) (void)get(0, 8 * MIB);
  cr_assert_leq(calls(CALL_PAGE_CREATE), 4 * GIB / PAGE_BYTES_MAX + 10);
  cr_assert_leq(calls(CALL_ROOM), 16);
}
