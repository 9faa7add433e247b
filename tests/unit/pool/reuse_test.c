/* Which pending memory a stream takes: its own, what events have ordered, and an advance. */
#include "tests/unit/pool/fixture.h"

#define BLOCK (256 * MIB)

enum { PRODUCER, CONSUMER, BYSTANDER, FOURTH };

/* One of the program's events. The pool knows it only by its address. */
struct event {
  struct clock clock;
};

static void record(struct event *event, int stream) {
  pool_seal(rig->pool, stream_of(stream));
  event->clock = stream_of(stream)->behind;
  lane_note_record(rig_lane(rig, stream), event);
}

static void await(int stream, const struct event *event) {
  pool_seal(rig->pool, stream_of(stream));
  stream_await(stream_of(stream), &event->clock);
  lane_note_wait(rig_lane(rig, stream), event);
}

static uint64_t leave_parked(int stream, uint64_t bytes) {
  rig_park(rig, stream, false);
  return leave_pending(stream, bytes);
}

static void run_pipeline(uint64_t bytes) {
  struct event freed;
  uint64_t held = 0;
  rig_park(rig, CONSUMER, false);
  for (int round = 0; round < 200; round++) {
    uint64_t address = get(PRODUCER, bytes);
    if (!round) held = rig->model.held;
    rig_use(rig, PRODUCER, address);
    rig_use(rig, CONSUMER, address);
    put(CONSUMER, address);
    record(&freed, CONSUMER);
    await(PRODUCER, &freed);
  }
  cr_assert_eq(rig->model.held, held, "%zu MiB for blocks of %zu KiB",
               (size_t)(rig->model.held / MIB), (size_t)(bytes / KIB));
  cr_assert_eq(rig->model.slept, 0);
}

RIG_TEST(events, a_pipeline_holds_one_block) {
  for (uint64_t bytes = MIB; bytes <= GIB; bytes *= 4) {
    start();
    run_pipeline(bytes);
  }
}

RIG_TEST(events, serve_without_internal_dependencies) {
  account_allow_waits(rig->accounts[0], false);
  run_pipeline(CARD / 4 * 3);
}

RIG_TEST(events, are_followed_through_a_third_stream) {
  struct event first;
  struct event second;
  uint64_t address = leave_parked(CONSUMER, BLOCK);
  record(&first, CONSUMER);
  await(BYSTANDER, &first);
  record(&second, BYSTANDER);
  await(PRODUCER, &second);
  cr_assert_eq(get(PRODUCER, BLOCK), address);
}

RIG_TEST(events, a_chain_that_is_linked_too_late_orders_nothing) {
  struct event first;
  struct event second;
  (void)leave_parked(CONSUMER, BLOCK);
  record(&first, CONSUMER);
  record(&second, BYSTANDER);
  await(BYSTANDER, &first);
  await(PRODUCER, &second);
  (void)get(PRODUCER, BLOCK);
  cr_assert(can_finish(PRODUCER));
}

RIG_TEST(events, cover_only_the_frees_before_their_record) {
  struct event event;
  uint64_t late = get(CONSUMER, BLOCK);
  uint64_t early = leave_pending(CONSUMER, BLOCK);
  record(&event, CONSUMER);
  rig_park(rig, CONSUMER, false);
  put(CONSUMER, late);
  rig_launch(rig, CONSUMER);
  await(PRODUCER, &event);
  cr_assert_eq(get(PRODUCER, BLOCK), early);
  cr_assert_neq(get(PRODUCER, BLOCK), late);
  cr_assert(can_finish(PRODUCER));
}

RIG_TEST(events, a_second_record_replaces_the_first) {
  struct event event;
  (void)leave_parked(CONSUMER, BLOCK);
  record(&event, CONSUMER);
  record(&event, BYSTANDER);
  await(PRODUCER, &event);
  (void)get(PRODUCER, BLOCK);
  cr_assert(can_finish(PRODUCER));
}

RIG_TEST(events, a_wait_outlasts_the_next_record) {
  struct event event;
  uint64_t address = leave_parked(CONSUMER, BLOCK);
  record(&event, CONSUMER);
  await(PRODUCER, &event);
  record(&event, BYSTANDER);
  cr_assert_eq(get(PRODUCER, BLOCK), address);
}

RIG_TEST(events, a_record_that_no_hook_saw_is_safe) {
  struct event event;
  uint64_t address = leave_parked(CONSUMER, BLOCK);
  record(&event, CONSUMER);
  event.clock = stream_of(BYSTANDER)->behind;
  await(PRODUCER, &event);
  cr_assert_eq(get(PRODUCER, BLOCK), address);
  cr_assert_not(can_finish(PRODUCER), "it is ordered behind the fence all the same");
}

RIG_TEST(events, a_new_stream_inherits_no_waits_with_its_lane) {
  struct event event;
  (void)leave_parked(CONSUMER, BLOCK);
  record(&event, CONSUMER);
  await(PRODUCER, &event);
  const struct lane *lane = rig->lanes[PRODUCER];
  rig_close_stream(rig, PRODUCER);
  (void)get(BYSTANDER, BLOCK);
  cr_assert_eq(rig->lanes[BYSTANDER], lane);
  cr_assert(can_finish(BYSTANDER));
}

RIG_TEST(events, are_forgotten_once_their_fences_retire) {
  struct event events[100];
  (void)leave_parked(CONSUMER, BLOCK);
  for (size_t i = 0; i < 100; i++) record(&events[i], CONSUMER);
  pool_collect(rig->pool);
  cr_assert_eq(rig->pool->arena.events.count, 100);
  rig_synchronize(rig, CONSUMER);
  rig_idle(rig, SECOND);
  cr_assert_eq(rig->pool->arena.events.count, 0);
}

/* The stream that stands still has the older free, and the one that fits exactly. */
RIG_TEST(advance, prefers_a_stream_that_moves) {
  for (int parked = CONSUMER; parked <= BYSTANDER; parked++) {
    int moving = CONSUMER + BYSTANDER - parked;
    start();
    uint64_t stuck = get(parked, BLOCK);
    (void)get(FOURTH, BLOCK);
    uint64_t freed = get(moving, 2 * BLOCK);
    (void)get(FOURTH, BLOCK);
    rig_park(rig, parked, false);
    put(parked, stuck);
    rig_idle(rig, SECOND);
    rig_use(rig, moving, freed);
    put(moving, freed);
    rig->model.foreign += model_room(&rig->model);
    (void)get(PRODUCER, BLOCK);
    cr_assert_eq(rig->model.slept, 0);
    cr_assert(can_finish(PRODUCER));
  }
}

RIG_TEST(reuse, a_long_pending_block_serves_shorter_ones_of_any_size) {
  for (uint64_t bytes = 128 * KIB; bytes <= 64 * MIB; bytes *= 8) {
    start();
    rig->check_every = 256;
    (void)leave_parked(PRODUCER, 512 * MIB);
    uint64_t held = rig->model.held;
    for (uint64_t sum = 0; sum < 384 * MIB; sum += bytes) (void)get(PRODUCER, bytes);
    /* Short blocks first get a few pages of their own, and a guard may add one. */
    cr_assert_leq(rig->model.held, held + (bytes < 4 * MIB ? 80 * MIB : 0),
                  "%zu MiB with blocks of %zu KiB", (size_t)(rig->model.held / MIB),
                  (size_t)(bytes / KIB));
  }
}

static size_t length_of(const struct link *list) {
  size_t length = 0;
  for (const struct link *link = list->next; link != list; link = link->next) length++;
  return length;
}

/* Each stream ends with its work still queued, and no tick helps. */
RIG_TEST(reuse, short_lived_streams_leave_no_records) {
  const struct arena *arena = &rig->pool->arena;
  struct event event;
  for (int i = 0; i < 1500; i++) {
    int stream = i % STREAMS;
    if (!stream) model_run(&rig->model);
    (void)leave_pending(stream, MIB);
    record(&event, stream);
    rig_close_stream(rig, stream);
  }
  cr_assert_leq(length_of(&arena->lanes) + length_of(&arena->unused_lanes), 2 * STREAMS);
  cr_assert_leq(rig->model.events, 4 * STREAMS);
  cr_assert_leq(rig->model.held, 32 * MIB);
  cr_assert_eq(arena->open_lanes.count, 0);
  model_run(&rig->model);
  pool_collect(rig->pool);
  cr_assert_eq(length_of(&arena->lanes), 0);
}
