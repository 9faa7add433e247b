#include "shim/options/values.h"

#include <criterion/criterion.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define GIB (UINT64_C(1) << 30)
#define MS UINT64_C(1000000)

struct accepted {
  const char *text;
  uint64_t value;
};
struct refused {
  const char *text, *cause;
};

static void expect_cause(const char *cause, struct refused refused) {
  cr_expect(cause && strstr(cause, refused.cause), "\"%s\": %s", refused.text,
            cause ? cause : "accepted");
}

Test(values, choices_as_people_type_them) {
  static const char *const names[] = {"info", "warn|warning", NULL};
  static const char *const forms[] = {"warn",
                                      "WARN",
                                      " Warning\r",
                                      "\"warn\"\r\n",
                                      "' warn '",
                                      "\u201cwarn\u201d",
                                      "\ufeffwarn\u00a0"};
  for (size_t i = 0; i < COUNT(forms); i++) {
    unsigned index = 9;
    cr_expect(!value_choice(forms[i], names, &index) && index == 1, "%s", forms[i]);
  }
  static const char *const wrong[] = {"", "war", "warns", "warn|warning", "\"warn", "\"", "wa rn"};
  for (size_t i = 0; i < COUNT(wrong); i++) {
    unsigned index = 9;
    cr_expect(value_choice(wrong[i], names, &index) && index == 9, "%s", wrong[i]);
  }
}

Test(values, durations_as_people_type_them) {
  static const struct accepted cases[] = {
      {"0", 0},
      {"30", 30000 * MS},
      {"500ms", 500 * MS},
      {"2 s", 2000 * MS},
      {"1m", 60000 * MS},
      {"1M", 60000 * MS},
      {".5s", 500 * MS},
      {"0.001", MS},
      {"'1.5 Hours'\r", 5400000 * MS},
      {"1m30s", 90000 * MS},
      {"1 min 0.5 sec", 60500 * MS},
      {"7\u00b5s", 7000},
      {"+3ns", 3},
      {"0.3333333333333333333333333s", 333333333},
      {" Never ", DURATION_NEVER},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    uint64_t ns = 1;
    cr_expect(!value_duration(cases[i].text, true, &ns) && ns == cases[i].value, "%s",
              cases[i].text);
  }
}

Test(values, bad_durations_name_their_cause) {
  static const struct refused cases[] = {
      {"", "not a number"},
      {"soon", "not a number"},
      {"-1s", "negative"},
      {"1,5s", "comma"},
      {"1.2.3", "two decimal"},
      {"2 weeks", "unit is unknown"},
      {"1e3", "unit is unknown"},
      {"1m30", "no unit"},
      {"1 000ms", "no unit"},
      {"1s1m", "large to small"},
      {"1m.5s", "unit"},
      {"36526d", "100 years"},
      {"99999999999999999999999", "100 years"},
      {"never", "deadline"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    uint64_t ns = 1;
    expect_cause(value_duration(cases[i].text, false, &ns), cases[i]);
    cr_expect_eq(ns, 1);
  }
}

Test(values, amounts_as_people_type_them) {
  static const struct accepted cases[] = {
      {"8G", 8 * GIB},
      {"8g", 8 * GIB},
      {"8GB", 8 * GIB},
      {"8 GiB", 8 * GIB},
      {"8Gi", 8 * GIB},
      {"8192M", 8 * GIB},
      {"8589934592", 8 * GIB},
      {" \"8G\"\r", 8 * GIB},
      {"8\u00a0GB", 8 * GIB},
      {"1.5G", 3 * GIB / 2},
      {"0.25t", 256 * GIB},
      {"512B", 512},
      {"0", 0},
      {"None", 0},
      {"50%", 40 * GIB},
      {"12.5 %", 10 * GIB},
      {"100%", 80 * GIB},
      {"0%", 0},
      {"18446744073709551615", UINT64_MAX},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    struct amount amount = {.value = 1};
    cr_expect_null(value_amount(cases[i].text, &amount), "%s", cases[i].text);
    cr_expect_eq(amount_bytes(amount, 80 * GIB), cases[i].value, "%s", cases[i].text);
  }
}

Test(values, bad_amounts_name_their_cause) {
  static const struct refused cases[] = {
      {"8", "needs a unit"},
      {"8192", "needs a unit"},
      {"0.5", "needs a unit"},
      {"1,5G", "comma"},
      {"-1G", "negative"},
      {"101%", "over 100%"},
      {"100.01%", "over 100%"},
      {"G", "not a number"},
      {"99999999999999999999%", "over 100%"},
      {"16777216T", "overflows"},
      {"8X", "unit is unknown"},
      {"18446744073709551616", "overflows"},
      {"8G8", "unit is unknown"},
      {"0x100000", "unit is unknown"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    struct amount amount = {.value = 1};
    expect_cause(value_amount(cases[i].text, &amount), cases[i]);
    cr_expect_eq(amount.value, 1);
  }
}

Test(values, a_share_of_any_whole_does_not_overflow) {
  struct amount all = {0};
  cr_assert_null(value_amount("100%", &all));
  cr_expect_eq(amount_bytes(all, UINT64_MAX), UINT64_MAX);
}

Test(values, length_is_limited) {
  char text[VALUE_MAX + 2] = "";
  memset(text, '0', VALUE_MAX);
  uint64_t ns = 0;
  unsigned index = 0;
  struct amount amount;
  cr_expect_null(value_duration(text, false, &ns));
  text[VALUE_MAX] = '0';
  struct refused refused = {text, "128 bytes"};
  expect_cause(value_duration(text, false, &ns), refused);
  expect_cause(value_amount(text, &amount), refused);
  expect_cause(value_choice(text, (const char *[]){NULL}, &index), refused);
}
