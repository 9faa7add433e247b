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

Test(table, finds_removes_and_sweeps) {
  enum { COUNT = 5000 };
  static uint64_t numbers[COUNT];
  struct hash_table table = {0};
  cr_assert_null(hash_table_remove(&table, 1));
  for (uint64_t i = 0; i < COUNT; i++) {
    numbers[i] = i;
    cr_assert(hash_table_reserve(&table));
    hash_table_put(&table, i * SLOT_BYTES, &numbers[i]);
  }
  cr_assert_eq(hash_table_remove(&table, 0), &numbers[0]);
  size_t visits = 0;
  hash_table_sweep(&table, remove_odd, &visits);
  cr_assert_eq(visits, COUNT - 1);
  cr_assert_null(check_hash_table(&table));
  for (uint64_t i = 1; i < COUNT; i++)
    cr_assert_eq(hash_table_get(&table, i * SLOT_BYTES), i % 2 ? NULL : &numbers[i]);
  hash_table_destroy(&table);
}

Test(slab, a_returned_record_keeps_all_but_its_first_word) {
  struct slab slab;
  slab_init(&slab, 2 * sizeof(uint64_t));
  cr_assert(slab_reserve(&slab, 10000));
  cr_assert_geq(slab.spare_count, 10000);
  uint64_t *record = slab_take(&slab);
  record[1] = 7;
  slab_give(&slab, record);
  cr_assert_eq(record[1], 7);
  cr_assert_eq(slab_take(&slab), record);
  slab_destroy(&slab);
}

static struct fences *fences_of(int stream) { return &rig_lane(rig, stream)->backlog.fences; }

RIG_TEST(fences, one_event_covers_a_run_of_frees) {
  struct fences *fences = fences_of(0);
  uint64_t seqno = fences_seqno(fences);
  cr_assert_eq(fences_seqno(fences), seqno);
  cr_assert_eq(fences_poll(fences), STATUS_BUSY);
  cr_assert_eq(fences_seal(fences, SEALER_OWNER), STATUS_OK);
  cr_assert_eq(fences_seal(fences, SEALER_OWNER), STATUS_OK);
  cr_assert_eq(calls(CALL_EVENT_RECORD), 1);
  cr_assert_eq(fences_poll(fences), STATUS_OK);
  cr_assert(fences_have_retired(fences, seqno));
}

RIG_TEST(fences, a_poll_finds_the_last_retired_seqno_in_few_queries) {
  struct fences *fences = fences_of(0);
  uint64_t seqno = 0;
  for (int i = 0; i < 1000; i++) {
    rig_launch(rig, 0);
    cr_assert_eq(fences_record(fences, 0, &seqno), STATUS_OK);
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

RIG_TEST(fences, a_failed_seal_leaves_the_seqno_open) {
  struct fences *fences = fences_of(0);
  uint64_t seqno = fences_seqno(fences);
  rig->model.broken = 1U << CALL_EVENT_RECORD;
  cr_assert_eq(fences_seal(fences, SEALER_OWNER), MODEL_ERROR);
  cr_assert_eq(fences_poll(fences), STATUS_BUSY);
  cr_assert_eq(fences_seqno(fences), seqno);
}

RIG_TEST(fences, retired_events_serve_when_no_new_one_can_be_made) {
  struct fences *fences = fences_of(0);
  uint64_t seqno = 0;
  rig->model.broken = 1U << CALL_EVENT_CREATE;
  for (int i = 0; i < 100; i++) cr_assert_eq(fences_record(fences, 0, &seqno), STATUS_OK);
  cr_assert_eq(rig->model.events, 1);
}

RIG_TEST(budget, keeps_the_limit_and_the_headroom) {
  struct budget budget;
  budget_init(&budget, &model_backend, &rig->model,
              (struct pool_settings){.total = CARD, .limit = GIB});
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

static int allocate_nothing(const void *arguments, struct forwarded *allocation) {
  (void)arguments;
  (void)allocation;
  return STATUS_OK;
}

static void hold(enum forwarded_kind kind, uint64_t key, void *context) {
  struct forwarded allocation = {
      .kind = kind, .key = key, .bytes = 4 * MIB, .charged = 4 * MIB, .context = context, .tag = 3};
  cr_assert_eq(pool_forward(rig->pool, &allocation, allocate_nothing, NULL), STATUS_OK);
  rig_check(rig);
}

static void let_go(enum forwarded_kind kind, uint64_t key, bool freed) {
  struct forwarded *allocation = pool_take_forwarded(rig->pool, kind, key);
  cr_assert_not_null(allocation);
  pool_end_forwarded(rig->pool, allocation, freed);
  rig_check(rig);
}

RIG_TEST(ledger, an_entry_stays_until_the_driver_has_freed_it) {
  hold(FORWARDED_BLOCK, 1, NULL);
  cr_assert_null(pool_take_forwarded(rig->pool, FORWARDED_ARRAY, 1));
  let_go(FORWARDED_BLOCK, 1, false);
  cr_assert_eq(totals().live, 4 * MIB);
  let_go(FORWARDED_BLOCK, 1, true);
  cr_assert_eq(rig->pool->budget.held, 0);
}

static int release_any(void *device, uint64_t handle) {
  (void)device;
  (void)handle;
  return STATUS_OK;
}

RIG_TEST(pages, the_programs_count_until_their_last_mapping_and_reference_are_gone) {
  struct pool *pool = rig->pool;
  struct backend backend = model_backend;
  backend.page_release = release_any;
  pool->budget.backend = &backend;
  hold(FORWARDED_PAGE, 1, NULL);
  pool_note_map(pool, GIB, 1);
  pool_note_map(pool, 2 * GIB, 1);
  const struct page *page = pages_at(&pool->arena.pages, GIB + 3 * MIB)->page;
  cr_assert(page->handle == 1 && page->mappings->address == 2 * GIB &&
            page->mappings->next->address == GIB);
  pool_note_retain(pool, GIB);
  for (int i = 0; i < 2; i++) cr_assert_eq(pool_release_page(pool, 1), STATUS_OK);
  cr_assert_eq(pool_release_page(pool, 1), STATUS_DECLINED);
  uint64_t tags[BLOCK_TAGS] = {0};
  pool_count_tags(pool, tags);
  cr_assert_eq(tags[3], 4 * MIB);
  pool_note_retain(pool, 2 * GIB + 3 * MIB);
  pool_note_unmap(pool, GIB - 2 * MIB, 2 * GIB);
  cr_assert_eq(pool->budget.held, 4 * MIB);
  cr_assert_eq(pool_release_page(pool, 1), STATUS_OK);
  cr_assert(pool->budget.held == 0 && rig->model.ended == 4 * MIB);
  pool->budget.backend = &model_backend;
}

RIG_TEST(ledger, entries_end_with_their_context_or_when_their_key_comes_again) {
  hold(FORWARDED_ARRAY, 1, rig->caches[0]);
  hold(FORWARDED_ARRAY, 1, rig->caches[0]);
  hold(FORWARDED_ARRAY, 2, rig->caches[1]);
  cr_assert_eq(rig->pool->budget.held, 8 * MIB);
  ledger_close_context(&rig->pool->ledger, rig->caches[0]);
  cr_assert_eq(rig->pool->budget.held, 4 * MIB);
  let_go(FORWARDED_ARRAY, 2, true);
}

RIG_TEST(ledger, an_entry_without_host_memory_goes_uncounted) {
  rig->model.broken = 1U << CALL_HOST_ALLOCATION;
  hold(FORWARDED_BLOCK, 1, NULL);
  cr_assert_eq(rig->pool->budget.held, 0);
}

RIG_TEST(pages, a_page_without_host_memory_goes_uncounted) {
  rig->model.broken = 1U << CALL_HOST_ALLOCATION;
  hold(FORWARDED_PAGE, 1, NULL);
  cr_assert_eq(rig->pool->budget.held, 0);
}

/* The sanitizers find a record that is left behind. */
RIG_TEST(pool, is_made_whole_or_not_at_all_and_takes_its_stand_ins_along) {
  struct pool *pool = NULL;
  uint64_t refusals = 0;
  for (;; refusals++) {
    rig->model.fail_from = rig->model.attempts + refusals;
    rig->model.fail_to = UINT64_MAX;
    if ((pool = pool_create(&model_backend, rig->pool->budget.device, rig_settings(CARD)))) break;
  }
  model_stop_failing(&rig->model);
  cr_assert_geq(refusals, 2);
  uint64_t handle = 0;
  uint64_t own = 0;
  cr_assert_eq(pool_create_stand_in(pool, &(struct page_request){.bytes = 2 * MIB}, &handle), 0);
  cr_assert_eq(pool_export_stand_in(pool, handle, &own), STATUS_OK);
  pool_destroy(pool);
  cr_assert_eq(model_backend.page_release(rig->pool->budget.device, own), STATUS_OK);
}
