#include "shim/sizes.h"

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
