/* Fails each call of a scenario in turn, once and from then on. The rig checks every step, and at
 * its end that the pool works again and has leaked nothing. */
#include "tests/unit/pool/fixture.h"

#define SMALL_CARD (64 * MIB)

static void use_and_free(int user, int stream, uint64_t address) {
  if (!address) return;
  rig_use(rig, user, address);
  (void)rig_free(rig, stream, address);
}

static void cached_blocks(void) {
  for (int i = 0; i < 6; i++) {
    rig->postpone = i % 2;
    use_and_free(0, i == 4 ? 0 : NO_STREAM,
                 rig_allocate(rig, NO_STREAM, 5000 + (uint64_t)i * 10 * MIB));
  }
  rig_idle(rig, 3 * SECOND);
}

static void stitched_pages(void) {
  uint64_t temporaries[4];
  for (int i = 0; i < 4; i++) {
    temporaries[i] = rig_allocate(rig, i % 2, 10 * MIB);
    (void)rig_allocate(rig, 0, 4 * MIB);
  }
  for (int i = 0; i < 4; i++) use_and_free(i % 2, i % 2, temporaries[i]);
  use_and_free(2, 2, rig_allocate(rig, 2, 35 * MIB));
  rig_close_stream(rig, 2);
  (void)rig_allocate(rig, NO_STREAM, 40 * MIB);
}

static void spilled_blocks(void) {
  use_and_free(0, 0, rig_allocate(rig, 0, SMALL_CARD + 8 * MIB));
  (void)rig_allocate(rig, NO_STREAM, SMALL_CARD + 8 * MIB);
  rig_reset_context(rig, 0);
}

static void fail_in_turn(void (*scenario)(void), uint64_t spill) {
  struct pool_settings settings = rig_settings(SMALL_CARD);
  settings.spill = spill;
  settings.drain_timeout = 5 * MILLISECOND;
  uint64_t first = 0;
  for (bool reached = true; reached; first++)
    for (int lasting = 0; lasting < 2; lasting++) {
      start_with(settings);
      rig->check_every = 4;
      rig->model.fail_from = first;
      rig->model.fail_to = lasting ? UINT64_MAX : first + 1;
      scenario();
      reached = rig->model.injected;
    }
  cr_assert_gt(first, 20);
}

RIG_TEST(failures, in_the_cache) { fail_in_turn(cached_blocks, 0); }
RIG_TEST(failures, while_stitching) { fail_in_turn(stitched_pages, 0); }
RIG_TEST(failures, while_spilling) { fail_in_turn(spilled_blocks, 16 * MIB); }
