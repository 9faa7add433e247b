/* The structures that the stores are built from. */
#include "tests/unit/pool/check.h"
#include "tests/unit/pool/fixture.h"

Test(units, arithmetic_stops_at_the_ends) {
  cr_assert_eq(minus(1, 2), 0);
  cr_assert_eq(plus(UINT64_MAX, 2), UINT64_MAX);
  cr_assert_eq(round_up(513, 512), 1024);
  cr_assert_eq(round_up(UINT64_MAX - 3, 512), UINT64_MAX - 511);
}

Test(bins, agree_with_a_plain_search) {
  enum { COUNT = 64 };
  struct model dice = {0};
  struct bins bins = {0};
  struct bin_entry entries[COUNT] = {0};
  for (int step = 0; step < 20000; step++) {
    struct bin_entry *entry = &entries[model_random(&dice, COUNT)];
    if (entry->bytes) bins_remove(&bins, entry);
    entry->bytes = model_random(&dice, 2) ? model_random_size(&dice, 512, UINT64_C(1) << 48) : 0;
    if (entry->bytes) bins_add(&bins, entry, model_random(&dice, 2) ? BIN_FRONT : BIN_BACK);

    uint64_t wanted = model_random_size(&dice, 512, UINT64_C(1) << 48);
    uint64_t best = UINT64_MAX;
    for (int i = 0; i < COUNT; i++)
      if (entries[i].bytes >= wanted) best = lesser(best, entries[i].bytes);
    const struct bin_entry *found = bins_fit(&bins, wanted);
    require(found ? found->bytes >= wanted && found->bytes <= best + best / 8 : best == UINT64_MAX,
            "bins: the fit is within an eighth of the best");
  }
  size_t count = 0;
  cr_assert_null(check_bins(&bins, &count));
  for (struct bin_entry *entry = NULL; (entry = bins_next(&bins, entry));) count--;
  cr_assert_eq(count, 0);
  cr_assert_null(bins_fit(&bins, UINT64_MAX));
}

static bool remove_odd(void *value, void *visits) {
  ++*(size_t *)visits;
  return *(const uint64_t *)value % 2;
}

Test(index, finds_removes_and_sweeps) {
  enum { COUNT = 5000 };
  static uint64_t numbers[COUNT];
  struct index index = {0};
  cr_assert_null(index_remove(&index, 1));
  for (uint64_t i = 0; i < COUNT; i++) {
    numbers[i] = i;
    cr_assert(index_reserve(&index));
    index_put(&index, i * SLOT_BYTES, &numbers[i]);
  }
  cr_assert_eq(index_remove(&index, 0), &numbers[0]);
  size_t visits = 0;
  index_sweep(&index, remove_odd, &visits);
  cr_assert_eq(visits, COUNT - 1);
  cr_assert_null(check_index(&index));
  for (uint64_t i = 1; i < COUNT; i++)
    cr_assert_eq(index_get(&index, i * SLOT_BYTES), i % 2 ? NULL : &numbers[i]);
  index_destroy(&index);
}

Test(stock, a_returned_record_keeps_all_but_its_first_word) {
  struct stock stock;
  stock_init(&stock, 2 * sizeof(uint64_t));
  cr_assert(stock_reserve(&stock, 10000));
  cr_assert_geq(stock.spare_count, 10000);
  uint64_t *record = stock_take(&stock);
  record[1] = 7;
  stock_give(&stock, record);
  cr_assert_eq(record[1], 7);
  cr_assert_eq(stock_take(&stock), record);
  stock_destroy(&stock);
}

static struct fences *fences_of(int stream) { return &rig_lane(rig, stream)->backlog.fences; }

RIG_TEST(fences, one_event_covers_a_run_of_frees) {
  struct fences *fences = fences_of(0);
  uint64_t ticket = fences_ticket(fences);
  cr_assert_eq(fences_ticket(fences), ticket);
  cr_assert_eq(fences_poll(fences), STATUS_BUSY);
  cr_assert_eq(fences_seal(fences), STATUS_OK);
  cr_assert_eq(fences_seal(fences), STATUS_OK);
  cr_assert_eq(calls(CALL_EVENT_RECORD), 1);
  cr_assert_eq(fences_poll(fences), STATUS_OK);
  cr_assert(fences_have_retired(fences, ticket));
}

RIG_TEST(fences, a_poll_finds_the_last_retired_ticket_in_few_queries) {
  struct fences *fences = fences_of(0);
  uint64_t ticket = 0;
  for (int i = 0; i < 1000; i++) {
    rig_launch(rig, 0);
    cr_assert_eq(fences_record(fences, 0, &ticket), STATUS_OK);
  }
  cr_assert(stream_run(stream_of(0), 617));
  uint64_t queries = calls(CALL_EVENT_QUERY);
  cr_assert_eq(fences_poll(fences), STATUS_BUSY);
  cr_assert_eq(fences->retired, 617);
  cr_assert_leq(calls(CALL_EVENT_QUERY) - queries, 11);
  cr_assert_not_null(fences_newest_event(fences));
  cr_assert(stream_run(stream_of(0), 1000));
  cr_assert_eq(fences_poll(fences), STATUS_OK);
  cr_assert_null(fences_newest_event(fences));
}

RIG_TEST(fences, a_failed_seal_leaves_the_ticket_open) {
  struct fences *fences = fences_of(0);
  uint64_t ticket = fences_ticket(fences);
  rig->model.broken = 1U << CALL_EVENT_RECORD;
  cr_assert_eq(fences_seal(fences), MODEL_ERROR);
  cr_assert_eq(fences_poll(fences), STATUS_BUSY);
  cr_assert_eq(fences_ticket(fences), ticket);
}

RIG_TEST(fences, retired_events_serve_when_no_new_one_can_be_made) {
  struct fences *fences = fences_of(0);
  uint64_t ticket = 0;
  rig->model.broken = 1U << CALL_EVENT_CREATE;
  for (int i = 0; i < 100; i++) cr_assert_eq(fences_record(fences, 0, &ticket), STATUS_OK);
  cr_assert_eq(rig->model.events, 1);
}

RIG_TEST(budget, keeps_the_limit_and_the_headroom) {
  struct budget budget;
  budget_init(&budget, &model_backend, &rig->model, CARD, GIB, 0);
  cr_assert(budget_charge(&budget, GIB - 1, 0));
  cr_assert_not(budget_charge(&budget, 2, 0));
  cr_assert_not(budget_charge(&budget, UINT64_MAX, 0));
  cr_assert_eq(budget_room(&budget, 0), 1);
  budget_refund(&budget, GIB - 1);
  rig->model.foreign = CARD - 10 * MIB;
  cr_assert_not(budget_charge(&budget, 8 * MIB, 4 * MIB));
  cr_assert(budget_charge(&budget, 6 * MIB, 4 * MIB));
  cr_assert(budget_is_crowded(&budget));
}

static void hold(enum holding_kind kind, uint64_t key, void *context) {
  cr_assert(budget_charge(&rig->pool.budget, 4 * MIB, 0));
  ledger_add(&rig->pool.ledger, kind,
             (struct holding){
                 .key = key, .bytes = 4 * MIB, .charged = 4 * MIB, .context = context, .tag = 3});
  rig_check(rig);
}

static void let_go(enum holding_kind kind, uint64_t key, bool freed) {
  struct holding *holding = ledger_open(&rig->pool.ledger, kind, key);
  cr_assert_not_null(holding);
  ledger_close(&rig->pool.ledger, kind, holding, freed);
  rig_check(rig);
}

RIG_TEST(ledger, an_entry_stays_until_the_driver_has_freed_it) {
  hold(HOLDING_BLOCK, 1, NULL);
  cr_assert_null(ledger_open(&rig->pool.ledger, HOLDING_ARRAY, 1));
  let_go(HOLDING_BLOCK, 1, false);
  cr_assert_eq(totals().live, 4 * MIB);
  let_go(HOLDING_BLOCK, 1, true);
  cr_assert_eq(rig->pool.budget.held, 0);
}

RIG_TEST(ledger, pages_count_until_their_last_mapping_and_handle_are_gone) {
  struct ledger *ledger = &rig->pool.ledger;
  hold(HOLDING_PAGES, 1, NULL);
  ledger_map(ledger, GIB, 4 * MIB, 1);
  ledger_retain(ledger, GIB, 1);
  ledger_retain(ledger, GIB, 2);
  let_go(HOLDING_PAGES, 1, true);
  let_go(HOLDING_PAGES, 1, true);
  uint64_t tags[BLOCK_TAGS] = {0};
  pool_count_tags(&rig->pool, tags);
  cr_assert_eq(tags[3], 4 * MIB);
  ledger_unmap(ledger, GIB - 2 * MIB, 8 * MIB);
  cr_assert_eq(rig->pool.budget.held, 4 * MIB);
  let_go(HOLDING_PAGES, 2, true);
  cr_assert_eq(rig->pool.budget.held, 0);
}

RIG_TEST(ledger, entries_end_with_their_context_or_when_their_key_comes_again) {
  hold(HOLDING_ARRAY, 1, &rig->homes[0]);
  hold(HOLDING_ARRAY, 1, &rig->homes[0]);
  hold(HOLDING_ARRAY, 2, &rig->homes[1]);
  cr_assert_eq(rig->pool.budget.held, 8 * MIB);
  ledger_forget_context(&rig->pool.ledger, &rig->homes[0]);
  cr_assert_eq(rig->pool.budget.held, 4 * MIB);
  let_go(HOLDING_ARRAY, 2, true);
}

RIG_TEST(ledger, an_entry_without_host_memory_goes_uncounted) {
  rig->model.broken = 1U << CALL_HOST_ALLOCATION;
  hold(HOLDING_BLOCK, 1, NULL);
  cr_assert_eq(rig->pool.budget.held, 0);
}
