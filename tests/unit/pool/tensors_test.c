/* The record of a framework's tensors. */
#include "tests/unit/pool/fixture.h"

#define LEAF (UINT64_C(1) << LEAF_BITS)
#define BASE (100 * LEAF)

static bool add(uint64_t address, uint64_t bytes) {
  return pool_add_tensor(rig->pool, (struct span){address, bytes});
}

/* Returns the bytes that it took away. */
static uint64_t remove_at(uint64_t address) {
  uint64_t before = pool_tensor_bytes(rig->pool);
  pool_end_tensor(rig->pool, address);
  return before - pool_tensor_bytes(rig->pool);
}

static uint64_t last_in(uint64_t address, uint64_t bytes) {
  const struct region *tensor =
      regions_last_in(&rig->pool->pager.regions, true, (struct span){address, bytes});
  return tensor ? tensor->span.address : 0;
}

static void sum(struct span tensor, void *bytes) { *(uint64_t *)bytes += tensor.bytes; }

static uint64_t bytes_held(void) {
  uint64_t bytes = 0;
  pool_visit_tensors(rig->pool, sum, &bytes);
  cr_assert_eq(bytes, pool_tensor_bytes(rig->pool));
  return bytes;
}

RIG_TEST(tensors, are_removed_only_by_their_start_and_once) {
  cr_assert_eq(remove_at(BASE), 0);
  cr_assert(add(BASE, 1000) && add(BASE + KIB, MIB));
  cr_assert_eq(bytes_held(), 1000 + MIB);
  cr_assert_eq(remove_at(BASE + 512), 0);
  cr_assert_eq(remove_at(BASE), 1000);
  cr_assert_eq(remove_at(BASE), 0);
  cr_assert_eq(bytes_held(), MIB);
}

RIG_TEST(tensors, refuse_empty_unaligned_overlapping_and_impossible_ones) {
  cr_assert(add(BASE + MIB, MIB));
  cr_assert(!add(BASE, 0) && !add(BASE + 1, 1) && !add(UINT64_C(1) << 60, 1));
  cr_assert(!add(BASE, MIB + 1) && !add(BASE + 2 * MIB - 512, KIB));
  cr_assert(!add(BASE + MIB, MIB) && !add(BASE, 4 * MIB));
  cr_assert(add(BASE, MIB) && add(BASE + 2 * MIB, MIB));
  cr_assert_eq(bytes_held(), 3 * MIB);
}

RIG_TEST(tensors, are_found_across_leaves) {
  cr_assert(add(BASE + LEAF - MIB, MIB));
  cr_assert_eq(last_in(BASE + LEAF - 1, MIB), BASE + LEAF - MIB);
  cr_assert_eq(last_in(BASE + LEAF, MIB), 0);
  cr_assert(add(BASE + LEAF + MIB, 2 * LEAF));
  cr_assert_eq(last_in(BASE + 3 * LEAF, 1), BASE + LEAF + MIB);
  cr_assert_eq(last_in(0, MIB), 0);
  cr_assert_eq(remove_at(512), 0);
}

RIG_TEST(tensors, can_be_added_after_a_clear) {
  cr_assert(add(BASE, MIB));
  pool_forget_tensors(rig->pool);
  cr_assert(!bytes_held() && !last_in(BASE, MIB));
  cr_assert(add(BASE, 2 * MIB));
}

RIG_TEST(tensors, agree_with_a_plain_search) {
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
      cr_assert_eq(add(span.address, span.bytes), !last);
      if (!last) lengths[place] = span.bytes;
    } else {
      cr_assert_eq(remove_at(span.address), lengths[place]);
      lengths[place] = 0;
    }
  }
}
