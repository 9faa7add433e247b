#include "shim/base/clock.h"
#include "shim/explain/repeats.h"

#include <criterion/criterion.h>

static struct repeats repeats;

static enum response judge(uint8_t library, uint64_t seconds) {
  struct failure_kind kind = {.function = "cuMemAlloc", .library = library};
  return repeats_judge(&repeats, &kind, seconds * CLOCK_SECOND);
}

Test(repeats, kinds_that_take_turns_are_each_explained_once) {
  const enum response responses[] = {RESPONSE_EXPLAIN, RESPONSE_MENTION, RESPONSE_COUNT};
  for (uint64_t i = 0; i < 3; i++) {
    cr_expect_eq(judge(1, i), responses[i]);
    cr_expect_eq(judge(2, i), responses[i]);
  }
}

Test(repeats, the_silence_doubles) {
  for (uint64_t second = 0; second < 400; second++) {
    bool is_due = second == 0 || second == 30 || second == 90 || second == 210;
    cr_expect_eq(judge(1, second) == RESPONSE_EXPLAIN, is_due);
  }
}

Test(repeats, a_full_table_makes_room_after_a_silence) {
  for (unsigned i = 0; i < REPEATS_KINDS; i++) cr_expect_eq(judge((uint8_t)i, 0), RESPONSE_EXPLAIN);
  cr_expect_eq(judge(REPEATS_KINDS, 1), RESPONSE_COUNT);
  cr_expect_eq(judge(REPEATS_KINDS, 30), RESPONSE_EXPLAIN);
}
