/* Free memory is not stranded between live blocks. With --verbose, the churn prints its ratios. */
#include "tests/unit/pool/fixture.h"

RIG_TEST(capacity, scattered_survivors_leave_nine_tenths_of_the_card) {
  enum { COUNT = CARD / MIB };
  static uint64_t addresses[COUNT];
  rig->check_every = 1024;
  for (size_t i = 0; i < COUNT; i++) addresses[i] = get(0, MIB);
  for (size_t i = COUNT; i-- > 0;)
    if (i % 25) put(0, addresses[i]);
  for (int stream = 0; stream >= NO_STREAM; stream--) put(stream, get(stream, CARD / 10 * 9));
}

/* A growing temporary leaves a survivor behind each time, so no later one fits the gaps. */
RIG_TEST(capacity, without_addresses_a_request_is_left_to_the_driver) {
  rig->accounts[0]->threshold = UINT64_MAX;
  uint64_t address = 0;
  for (uint64_t gap = 500 * MIB; (address = rig_allocate(rig, 0, gap + 4 * MIB)); gap += 6 * MIB) {
    put(0, address);
    address = get(0, gap);
    (void)get(0, 4 * MIB);
    put(0, address);
  }
  cr_assert_lt(rig->live, CARD / 10);
  cr_assert_eq(rig->status, STATUS_DECLINED);
}

static void free_down_to(uint64_t live) {
  while (rig->live > live) {
    struct block block = rig->blocks[model_random(&rig->model, rig->count)];
    rig_use(rig, block.stream, block.address);
    require(rig_free(rig, block.stream, block.address) == STATUS_OK, "a live block can be freed");
  }
}

struct churn {
  uint64_t most;        /* blocks are from 1 MiB up to this */
  unsigned peak, final; /* percent of the card that is live during the churn, and after it */
};

/* One request must get every page without a live block. Returns their share of what is not live. */
static double share_after(struct churn churn, uint64_t seed) {
  uint64_t card = churn.most >= 256 * MIB ? 80 * GIB : 8 * GIB;
  start_with(rig_settings(card));
  rig->model.random = seed;
  rig->check_every = 1 << 14;
  for (uint64_t total = 0; total < 3 * card;) {
    uint64_t bytes = model_random_size(&rig->model, MIB, churn.most);
    free_down_to(minus(card / 100 * churn.peak, bytes));
    (void)rig_allocate(rig, (int)model_random(&rig->model, 2), bytes);
    if (!model_random(&rig->model, 8)) model_run(&rig->model);
    total += bytes;
  }
  free_down_to(card / 100 * churn.final);
  model_run(&rig->model);
  uint64_t not_live = card - rig->live;
  uint64_t largest = card - model_pinned_slots(&rig->model);
  put(0, get(0, largest));
  double share = (double)largest / (double)not_live;
  cr_log_info("1 to %zu MiB, %u%% then %u%% live: %.3f", (size_t)(churn.most / MIB), churn.peak,
              churn.final, share);
  return share;
}

RIG_TEST(capacity, after_churn_one_request_gets_nine_tenths_of_what_is_not_live) {
  static const struct churn churns[] = {
      {4 * MIB, 50, 50},  {4 * MIB, 90, 4},   {16 * MIB, 50, 50},  {16 * MIB, 90, 10},
      {64 * MIB, 50, 50}, {64 * MIB, 90, 25}, {256 * MIB, 90, 75}, {GIB, 90, 75},
      {4 * GIB, 75, 75},  {4 * GIB, 90, 50},
  };
  for (size_t i = 0; i < sizeof churns / sizeof *churns; i++)
    for (uint64_t seed = 1; seed <= 2; seed++)
      cr_expect_geq(share_after(churns[i], seed), 0.9, "churn %zu", i);
}

/* Blocks cannot move, so many survivors of about a page strand more than a tenth. */
RIG_TEST(capacity, short_survivors_strand_only_the_pages_at_their_ends) {
  for (uint64_t most = 4 * MIB; most <= 64 * MIB; most *= 4)
    for (unsigned final = 25; final <= 75; final += 25) {
      double share = share_after((struct churn){most, 90, final}, 1);
      double stranded = (1 - share) * (double)(rig->model.card - rig->live);
      cr_expect_leq(stranded, (double)(rig->count * SLOT_BYTES));
    }
}

RIG_TEST(capacity, scattered_free_pages_are_stitched_before_the_arena_grows) {
  start_with(rig_settings(8 * GIB));
  uint64_t blocks[8];
  for (size_t i = 0; i < 8; i++) blocks[i] = get(0, 128 * MIB);
  for (size_t i = 0; i < 8; i += 2) put(0, blocks[i]);
  uint64_t room = model_room(&rig->model);
  (void)get(0, 192 * MIB);
  cr_assert_geq(model_room(&rig->model), room - SLOT_BYTES, "all but the guard");
}
