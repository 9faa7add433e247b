/* The entry to a program of cases, for tests/support/cases.py.
 *
 *   PROGRAM --list   every case, as KEY=VALUE fields that each end with a zero byte
 *   PROGRAM NAME     the body of one case, in this process and environment */
#include "tests/support/harness/case.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct test_case *cases, **cases_end = &cases;

void case_register(struct test_case *test) {
  *cases_end = test;
  cases_end = &test->next;
}

static void print_texts(const char *key, const char *const *texts, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (texts[i]) printf("%s=%s%c", key, texts[i], 0);
}

static void print_case(const struct test_case *test) {
  for (const struct test_case *other = test->next; other; other = other->next)
    if (strcmp(other->name, test->name) == 0)
      fail(test->file, "two cases are named %s", test->name);
  print_texts("name", &test->name, 1);
  print_texts("file", &test->file, 1);
  print_texts("env", test->env, COUNT(test->env));
  print_texts("each", test->each, COUNT(test->each));
  print_texts("says", &test->says, 1);
  printf("ways=%u%ctalks=%d%cslow=%d%c", test->ways, 0, test->talks, 0, test->slow, 0);
}

int main(int argc, char **argv) {
  if (argc != 2) fail(HERE, "usage: %s --list | NAME; pytest runs the cases", argv[0]);
  if (strcmp(argv[1], "--list") == 0) {
    for (const struct test_case *test = cases; test; test = test->next) print_case(test);
    return EXIT_SUCCESS;
  }
  const struct test_case *test = cases;
  while (test && strcmp(test->name, argv[1]) != 0) test = test->next;
  if (!test) fail(HERE, "no case is named %s", argv[1]);
  test->body();
  return EXIT_SUCCESS;
}
