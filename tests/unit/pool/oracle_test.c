/* The model and the checker notice what they are there to notice. */
#include "tests/unit/pool/check.h"
#include "tests/unit/pool/fixture.h"

#include <criterion/redirect.h>
#include <signal.h>

static void start_quietly(void) {
  cr_redirect_stderr();
  start();
}

TestSuite(model, .init = start_quietly);

Test(model, aborts_on_overlap, .signal = SIGABRT) {
  model_occupy(&rig->model, get(0, MIB) + 512, 512, stream_of(0));
}

Test(model, aborts_on_reuse_ahead_of_a_fence, .signal = SIGABRT) {
  model_occupy(&rig->model, leave_pending(0, MIB), MIB, stream_of(1));
}

Test(model, aborts_on_an_unmap_ahead_of_a_fence, .signal = SIGABRT) {
  (void)model_unmap(&rig->model, leave_pending(0, SLOT_BYTES), SLOT_BYTES);
}

Test(model, aborts_on_a_return_ahead_of_a_fence, .signal = SIGABRT) {
  uint64_t address = get(NO_STREAM, MIB);
  rig_use(rig, 0, address);
  model_leave_block(&rig->model, address);
  (void)model_block_return(&rig->model.contexts[0], address);
}

#define EXPECT_RULE(field, rule)                                                                   \
  do {                                                                                             \
    (field)++;                                                                                     \
    const char *broken = check_pool(rig->pool);                                                    \
    (field)--;                                                                                     \
    cr_expect_str_eq(broken ? broken : "none", rule);                                              \
  } while (0)

RIG_TEST(checker, names_the_rule_that_broke) {
  struct pool *pool = rig->pool;
  struct arena *arena = &pool->arena;
  uint64_t address = get(0, MIB);
  (void)leave_pending(0, 100 * MIB);
  (void)get(NO_STREAM, MIB);
  EXPECT_RULE(pool->cache.held, "cache: held bytes add up");
  EXPECT_RULE(pool->cache.slack, "cache: slack adds up");
  EXPECT_RULE(pool->budget.held, "budget: held bytes add up");
  EXPECT_RULE(pool->cache.blocks.count, "hash table: the count is right");
  EXPECT_RULE(arena->pages.spare[PLACE_CARD], "pages: spare bytes add up");
  EXPECT_RULE(pages_at(&arena->pages, address)->page->users, "pages: users add up");
  EXPECT_RULE(arena->ranges.zones[ZONE_SMALL].first->address, "ranges: they tile their zone");
  struct leaf *leaf = page_table_leaf(&arena->pages.table, address);
  void *blocks = atomic_exchange(&leaf->blocks, NULL);
  cr_expect_str_eq(check_pool(pool), "page table: it has every block");
  leaf->blocks = blocks;
  EXPECT_RULE(arena->ranges.idle_bins[ZONE_TINY].rows, "bins: row bits match the columns");
  EXPECT_RULE(rig->lanes[0]->backlog.bytes, "lanes: pending bytes add up");
  EXPECT_RULE(rig->accounts[0]->used, "accounts: used bytes add up");
}
