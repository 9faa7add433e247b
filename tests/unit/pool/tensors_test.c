/* The record of a framework's tensors. */
#include "pool/paging/tensors.h"
#include "tests/unit/pool/fixture.h"

#define LEAF (UINT64_C(1) << LEAF_BITS)
#define BASE (100 * LEAF)

static struct tensors tensors;

static void begin(void) { tensors_init(&tensors); }
static void end(void) { tensors_clear(&tensors); }

TestSuite(tensors, .init = begin, .fini = end);

static bool add(uint64_t address, uint64_t bytes) {
  return tensors_add(&tensors, (struct span){address, bytes});
}

static uint64_t last_in(uint64_t address, uint64_t bytes) {
  return tensors_last_in(&tensors, (struct span){address, bytes}).address;
}

static void sum(struct span tensor, void *bytes) { *(uint64_t *)bytes += tensor.bytes; }

static uint64_t bytes_held(void) {
  uint64_t bytes = 0;
  tensors_visit(&tensors, sum, &bytes);
  cr_assert_eq(bytes, gauge_read(&tensors.bytes));
  return bytes;
}

Test(tensors, are_removed_only_by_their_start_and_once) {
  cr_assert_eq(tensors_remove(&tensors, BASE), 0);
  cr_assert(add(BASE, 1000) && add(BASE + KIB, MIB));
  cr_assert_eq(bytes_held(), 1000 + MIB);
  cr_assert_eq(tensors_remove(&tensors, BASE + 512), 0);
  cr_assert_eq(tensors_remove(&tensors, BASE), 1000);
  cr_assert_eq(tensors_remove(&tensors, BASE), 0);
  cr_assert_eq(bytes_held(), MIB);
}

Test(tensors, refuse_empty_unaligned_overlapping_and_impossible_ones) {
  cr_assert(add(BASE + MIB, MIB));
  cr_assert(!add(BASE, 0) && !add(BASE + 1, 1) && !add(UINT64_C(1) << 60, 1));
  cr_assert(!add(BASE, MIB + 1) && !add(BASE + 2 * MIB - 512, KIB));
  cr_assert(!add(BASE + MIB, MIB) && !add(BASE, 4 * MIB));
  cr_assert(add(BASE, MIB) && add(BASE + 2 * MIB, MIB));
  cr_assert_eq(bytes_held(), 3 * MIB);
}

Test(tensors, are_found_across_leaves) {
  cr_assert(add(BASE + LEAF - MIB, MIB));
  cr_assert_eq(last_in(BASE + LEAF - 1, MIB), BASE + LEAF - MIB);
  cr_assert_eq(last_in(BASE + LEAF, MIB), 0);
  cr_assert(add(BASE + LEAF + MIB, 2 * LEAF));
  cr_assert_eq(last_in(BASE + 3 * LEAF, 1), BASE + LEAF + MIB);
  cr_assert_eq(last_in(0, MIB), 0);
  cr_assert_eq(tensors_remove(&tensors, 512), 0);
}

Test(tensors, can_be_added_after_a_clear) {
  cr_assert(add(BASE, MIB));
  tensors_clear(&tensors);
  cr_assert(!bytes_held() && !last_in(BASE, MIB));
  cr_assert(add(BASE, 2 * MIB));
}

Test(tensors, agree_with_a_plain_search) {
  enum { PLACES_TRIED = 64 };
  const uint64_t step = 3 * MIB / 2;
  const uint64_t first = BASE - PLACES_TRIED / 2 * step;
  struct model dice = {0};
  uint64_t lengths[PLACES_TRIED] = {0};
  for (int round = 0; round < 20000; round++) {
    uint64_t place = model_random(&dice, PLACES_TRIED);
    struct span span = {first + place * step, 1 + model_random(&dice, 4 * step)};
    uint64_t last = 0;
    for (uint64_t i = 0, address = first; i < PLACES_TRIED; i++, address += step)
      if (lengths[i] && address < span.address + span.bytes && address + lengths[i] > span.address)
        last = address;
    cr_assert_eq(last_in(span.address, span.bytes), last);
    if (model_random(&dice, 2)) {
      cr_assert_eq(tensors_add(&tensors, span), !last);
      if (!last) lengths[place] = span.bytes;
    } else {
      cr_assert_eq(tensors_remove(&tensors, span.address), lengths[place]);
      lengths[place] = 0;
    }
  }
}

static struct pool forgetful;

/* Stands for another thread, which needs only the tensors' lock for this. */
static bool forget_meanwhile(void) {
  tensors_clear(&forgetful.tensors);
  return false;
}

Test(tensors, that_are_forgotten_during_a_move_leave_no_page_empty) {
  const struct backend backend = {.has_captured = forget_meanwhile};
  struct mapping mapping = {.address = BASE};
  struct page page = {.bytes = SLOT_BYTES, .mappings = &mapping, .vacated_at = 1};
  forgetful.budget.backend = &backend;
  tensors_init(&forgetful.tensors);
  cr_assert(tensors_add(&forgetful.tensors, (struct span){BASE, MIB}));
  cr_assert_not(moving_is_empty(&forgetful, &page, 0));
}
