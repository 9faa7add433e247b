#include "shim/base/sizes.h"

#include <criterion/criterion.h>

Test(sizes, pick_the_unit_after_rounding) {
  static const struct {
    uint64_t bytes;
    const char *text;
  } cases[] = {
      {0, "0 B"},
      {512, "512 B"},
      {1023, "1023 B"},
      {1024, "1.0 KiB"},
      {1536, "1.5 KiB"},
      {(1 << 20) - 1, "1.0 MiB"},
      {UINT64_C(8) << 30, "8.0 GiB"},
      {UINT64_MAX, "16.0 EiB"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    struct size_text size = size_text(cases[i].bytes);
    cr_expect_str_eq(size.text, cases[i].text);
  }
}

Test(sizes, times_pick_the_unit_after_rounding) {
  static const struct {
    uint64_t ns;
    const char *text;
  } cases[] = {{0, "0 s"},
               {1, "1 ms"},
               {999000000, "999 ms"},
               {999000001, "1.0 s"},
               {1800000000000, "1800.0 s"},
               {UINT64_MAX, "18446744073.7 s"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    struct time_text time = time_text(cases[i].ns);
    cr_expect_str_eq(time.text, cases[i].text);
  }
}
