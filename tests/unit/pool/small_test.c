/* Small blocks, and the driver's pages that they share. */
#include "tests/unit/pool/fixture.h"

static void start_with_limit(uint64_t limit) {
  struct pool_settings settings = rig_settings(CARD);
  settings.limit = limit;
  start_with(settings);
  rig->check_every = 64;
}

static size_t fill_with(uint64_t bytes) {
  size_t count = 0;
  while (rig_allocate(rig, NO_STREAM, bytes)) count++;
  return count;
}

RIG_TEST(small, rounding_never_fits_fewer_blocks_into_a_page) {
  for (uint64_t length = BLOCK_ALIGNMENT; length <= SLOT_BYTES; length += BLOCK_ALIGNMENT) {
    cr_assert(small_rounded(length) >= length && small_rounded(length) <= length + length / 8);
    cr_assert_eq(SLOT_BYTES / small_rounded(length), SLOT_BYTES / length);
  }
}

RIG_TEST(small, the_limit_counts_pages_and_all_of_them_fill) {
  static const uint64_t sizes[] = {9000, 100 * KIB, 680 * KIB, MIB, 1100000, SLOT_BYTES};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    start_with_limit(17 * MIB);
    cr_assert_eq(fill_with(sizes[i]), 8 * (SLOT_BYTES / plain_block_bytes(sizes[i])));
    cr_assert_eq(rig->model.held, 16 * MIB);
  }
}

RIG_TEST(small, longer_idle_blocks_cost_no_capacity) {
  start_with_limit(64 * MIB);
  leave_idle(NO_STREAM, 64, MIB);
  cr_assert_eq(fill_with(680 * KIB), 96);
}

RIG_TEST(small, a_page_beyond_the_limit_goes_back_by_any_means) {
  start_with_limit(SLOT_BYTES);
  rig->model.broken = 1U << CALL_BLOCK_RETURN;
  cr_assert_eq(fill_with(MIB), 2);
  cr_assert_eq(rig->model.held, SLOT_BYTES);
}

RIG_TEST(small, survivors_stay_together) {
  enum { BLOCKS = 1024 };
  leave_idle(NO_STREAM, BLOCKS, 128 * KIB);
  for (int i = 1; i <= BLOCKS; i++) {
    uint64_t address = get(NO_STREAM, 128 * KIB);
    if (i % 16) put(NO_STREAM, address);
  }
  cr_assert_eq(calls(CALL_BLOCK_CREATE), BLOCKS);
  cr_assert_eq(pool_obtainable(rig->pool).idle, 120 * MIB);
  cr_assert_eq(calls(CALL_BLOCK_RETURN), 0);
  (void)pool_release(rig->pool, UINT64_MAX);
  cr_assert_eq(rig->model.held, 8 * MIB);
}

RIG_TEST(small, the_fullest_page_serves_first_and_its_oldest_block) {
  static const size_t freed[] = {0, 1, 2, 6, 5, 8, 9, 10, 11};
  static const size_t reused[] = {6, 5, 0, 1, 2, 8, 9, 10, 11};
  uint64_t addresses[12];
  for (size_t i = 0; i < 12; i++) addresses[i] = get(NO_STREAM, 512 * KIB);
  for (size_t i = 0; i < 9; i++) put(NO_STREAM, addresses[freed[i]]);
  for (size_t i = 0; i < 9; i++) cr_assert_eq(get(NO_STREAM, 512 * KIB), addresses[reused[i]]);
}

RIG_TEST(small, a_release_finishes_the_page_that_it_begins) {
  uint64_t addresses[8];
  for (size_t i = 0; i < 8; i++) addresses[i] = get(NO_STREAM, 512 * KIB);
  for (size_t i = 0; i < 8; i++) put(NO_STREAM, addresses[i % 2 * 4 + i / 2]);
  cr_assert_eq(pool_release(rig->pool, 1), SLOT_BYTES);
  cr_assert_eq(rig->model.held, SLOT_BYTES);
}

RIG_TEST(small, the_allowance_counts_the_pages_that_idle_blocks_hold) {
  rig->model.foreign = CARD - 64 * MIB;
  uint64_t addresses[64];
  for (size_t i = 0; i < 64; i++) addresses[i] = get(NO_STREAM, 128 * KIB);
  for (size_t i = 0; i < 64; i++)
    if (i % 16) put(NO_STREAM, addresses[i]);
  (void)pool_release(rig->pool, UINT64_MAX);
  for (size_t i = 0; i < 64; i += 16) put(NO_STREAM, addresses[i]);
  cr_assert_leq(rig->model.held, SLOT_BYTES);
}

RIG_TEST(small, many_go_back_in_short_batches) {
  leave_idle(NO_STREAM, 1024, 4 * KIB);
  cr_assert_eq(pool_release(rig->pool, UINT64_MAX), 4 * MIB);
  cr_assert_geq(calls(CALL_BLOCKS_SETTLE), 1024 / 64);
}

RIG_TEST(small, a_pending_block_keeps_its_page_from_being_reported) {
  uint64_t first = get(NO_STREAM, 4 * KIB);
  uint64_t second = get(NO_STREAM, 4 * KIB);
  put(NO_STREAM, first);
  rig->postpone = true;
  rig_launch(rig, 0);
  put(NO_STREAM, second);
  pool_collect(rig->pool);
  cr_assert_eq(pool_obtainable(rig->pool).idle, 0);
  model_run(&rig->model);
  pool_collect(rig->pool);
  cr_assert_eq(pool_obtainable(rig->pool).idle, SLOT_BYTES);
}

RIG_TEST(small, new_blocks_do_not_scatter_over_the_pages_of_idle_ones) {
  rig->check_every = 64;
  leave_idle(NO_STREAM, 64, 1280 * KIB);
  for (int i = 0; i < 64; i++) {
    (void)get(NO_STREAM, 512 * KIB);
    put(NO_STREAM, get(NO_STREAM, 512));
  }
  (void)pool_release(rig->pool, UINT64_MAX);
  cr_assert_leq(rig->model.held, 48 * MIB);
}
