#include "shim/base/paths.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Test(paths, expand_each_field_once) {
  char host[256];
  char expected[512];
  char path[512];
  cr_assert_eq(gethostname(host, sizeof host), 0);
  setenv("HOME", "/home/me", 1);
  setenv("RANK", "%p3", 1);
  snprintf(expected, sizeof expected, "/home/me/%s.%d.%%p3.100%%~/", host, getpid());
  cr_assert_null(path_expand("~/%h.%p.%q{RANK}.100%%~/", path, sizeof path));
  cr_expect_str_eq(path, expected);
}

Test(paths, bad_syntax_is_refused) {
  static const char *const patterns[] = {"a%", "%x", "%n", "%q", "%qRANK}", "%q{RANK", "%q{}"};
  for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
    char path[16];
    cr_expect_not_null(path_check(patterns[i]), "%s", patterns[i]);
    cr_expect(path_expand(patterns[i], path, sizeof path) && !*path, "%s", patterns[i]);
  }
}

Test(paths, an_unset_variable_fails_only_the_expansion) {
  char path[16];
  unsetenv("RANK");
  cr_expect_null(path_check("a%q{RANK}"));
  const char *cause = path_expand("a%q{RANK}", path, sizeof path);
  cr_expect(cause && strstr(cause, "not set") && !*path);
}

Test(paths, length_is_limited) {
  char path[4];
  cr_expect_null(path_expand("abc", path, sizeof path));
  cr_expect_not_null(path_expand("abcd", path, sizeof path));

  char pattern[PATH_PATTERN_MAX + 2] = "";
  memset(pattern, 'a', PATH_PATTERN_MAX);
  cr_expect_null(path_check(pattern));
  pattern[PATH_PATTERN_MAX] = 'a';
  cr_expect_not_null(path_check(pattern));
  snprintf(pattern, sizeof pattern, "%%q{%0129d}", 0);
  cr_expect_not_null(path_check(pattern));
}
