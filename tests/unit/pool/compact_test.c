/* Long pages that short blocks pin. After each copy, the rig checks that every live block still has
 * its contents at its address. */
#include "tests/unit/pool/fixture.h"

#define SURVIVOR (4 * MIB)
#define STRANDED (PAGES * (PAGE_BYTES_MAX - 2 * SURVIVOR))

enum { PAGES = 4 };

/* Leaves two survivors on each long page and `room` on the card. Returns the first of them. */
static uint64_t strand(uint64_t room) {
  uint64_t gaps[2 * PAGES];
  rig->model.foreign = CARD - PAGES * PAGE_BYTES_MAX;
  uint64_t first = leave_pending(0, PAGES * PAGE_BYTES_MAX);
  for (int i = 0; i < 2 * PAGES; i++) {
    rig_use(rig, 0, get(0, SURVIVOR));
    gaps[i] = get(0, PAGE_BYTES_MAX / 2 - SURVIVOR);
  }
  for (int i = 0; i < 2 * PAGES; i++) put(0, gaps[i]);
  rig_synchronize(rig, 0);
  cr_assert_eq(rig->model.held, PAGES * PAGE_BYTES_MAX);
  rig->model.foreign -= room;
  return first;
}

RIG_TEST(compact, frees_the_gaps_without_the_host_if_the_card_has_room) {
  (void)strand(2 * SURVIVOR);
  rig->model.host = 0;
  (void)get(NO_STREAM, STRANDED + 2 * SURVIVOR);
  cr_assert_eq(state(STEP_COMPACT), STEP_RAN);
  cr_assert_eq(calls(CALL_COPY), 2 * PAGES);
  cr_assert_not(rig->model.paused);
}

RIG_TEST(compact, goes_by_way_of_the_host_on_a_full_card) {
  (void)strand(0);
  (void)get(NO_STREAM, STRANDED);
  cr_assert_eq(calls(CALL_COPY), 2 * PAGES + 2, "only the first page makes the detour");
  cr_assert_eq(rig->model.spilled, 0);
}

RIG_TEST(compact, changes_nothing_with_no_room_anywhere) {
  (void)strand(0);
  rig->model.host = 0;
  cr_assert_not(rig_allocate(rig, NO_STREAM, STRANDED));
  cr_assert_eq(rig->model.held, PAGES * PAGE_BYTES_MAX);
  cr_assert_not(rig->model.paused);
}

RIG_TEST(compact, moves_only_as_much_as_is_needed) {
  (void)strand(2 * SURVIVOR);
  (void)get(NO_STREAM, 16 * MIB);
  cr_assert_eq(calls(CALL_COPY), 2);
}

RIG_TEST(compact, does_not_pause_for_a_request_that_cannot_fit) {
  (void)strand(0);
  cr_assert_not(rig_allocate(rig, NO_STREAM, 2 * STRANDED));
  cr_assert_eq(calls(CALL_PAUSE), 0);
}

RIG_TEST(compact, leaves_an_exported_page_where_it_is) {
  uint64_t exported = strand(0);
  const struct model_slot *slot = &rig->model.slots[(exported - MODEL_ARENA) / SLOT_BYTES];
  uint32_t page = slot->page;
  pool_note_export(rig->pool, exported);
  cr_assert_not(rig_allocate(rig, NO_STREAM, STRANDED));
  (void)get(NO_STREAM, STRANDED / PAGES * (PAGES - 1));
  cr_assert_eq(slot->page, page);
  cr_assert_eq(rig->model.pages[page - 1].bytes, PAGE_BYTES_MAX);
}

RIG_TEST(compact, gives_up_in_time_behind_a_parked_kernel) {
  (void)strand(0);
  rig_park(rig, 1, false);
  cr_assert_not(rig_allocate(rig, NO_STREAM, STRANDED));
  cr_assert_eq(state(STEP_COMPACT), STEP_TIMED_OUT);
  cr_assert_lt(rig->model.slept, SECOND);
  cr_assert_eq(calls(CALL_COPY), 0);
  model_unpark(&rig->model);
  (void)get(NO_STREAM, STRANDED);
}
