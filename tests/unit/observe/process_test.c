#include "shim/observe/process.h"

#include <criterion/criterion.h>

Test(process, a_name_may_hold_brackets_and_blanks) {
  struct process_stat stat;
  cr_assert(
      process_parse_stat("7 (a) S 9 (b) S 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 5\n", &stat));
  cr_expect_eq(stat.parent, 3);
  cr_expect_eq(stat.start_ticks, 4242);
}

Test(process, a_short_or_odd_file_is_refused) {
  struct process_stat stat;
  cr_expect_not(process_parse_stat("", &stat));
  cr_expect_not(process_parse_stat("7 (a) S 3 7 7", &stat));
  cr_expect_not(process_parse_stat("7 (a) S x 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 5", &stat));
}
