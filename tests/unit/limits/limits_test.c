/* Input past each stated limit is refused, with its cause, and without being read to its end: the
 * long inputs here have no end, but run into a page that cannot be read. */
#include "shim/base/host_memory.h"
#include "shim/neighbours/record.h"
#include "shim/options/options.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel allows no longer variable. */
#define VARIABLE_MAX ((size_t)128 << 10)
#define HUGE_LENGTH ((size_t)1 << 30)
#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)

static char *endless(char filling) {
  char *text = mmap(NULL, 2 * VARIABLE_MAX, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  cr_assert(text != MAP_FAILED && mprotect(text, VARIABLE_MAX, PROT_READ | PROT_WRITE) == 0);
  return memset(text, filling, VARIABLE_MAX);
}

static bool states(const char *cause, const char *limit) { return cause && strstr(cause, limit); }

Test(limits, values) {
  uint64_t ns = 0;
  unsigned index = 0;
  struct amount amount;
  char *zeros = endless('0');
  cr_assert(states(value_duration(zeros, true, &ns), QUOTE_VALUE(VALUE_MAX)));
  cr_assert(states(value_amount(zeros, &amount), QUOTE_VALUE(VALUE_MAX)));
  cr_assert(
      states(value_choice(zeros, (const char *[]){"0", NULL}, &index), QUOTE_VALUE(VALUE_MAX)));
  zeros[VALUE_MAX] = '\0';
  cr_assert(!value_duration(zeros, true, &ns) && !value_amount(zeros, &amount));
}

Test(limits, patterns) {
  char path[2 * PATH_PATTERN_MAX];
  char *name = endless('a');
  cr_assert(states(path_check(name), QUOTE_VALUE(PATH_PATTERN_MAX)));
  cr_assert(states(path_expand(name, path, sizeof path), QUOTE_VALUE(PATH_PATTERN_MAX)));
  name[PATH_PATTERN_MAX] = '\0';
  cr_assert(!path_expand(name, path, sizeof path));
}

Test(limits, options) {
  char *value = endless('1');
  value[VARIABLE_MAX - 1] = '\0';
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    struct options parsed;
    struct option_text complaint;
    cr_assert(!option_parse(row, value, &parsed, &complaint));
    cr_assert(strstr(complaint.text, "longer than") && strstr(complaint.text, "; expected "));
  }
  cr_assert(option_nearest((struct substring){value, HUGE_LENGTH}));
}

Test(limits, records) {
  struct record record = {0};
  char *bytes = endless('\0');
  record_seal(&record);
  memcpy(bytes, &record, sizeof record);
  cr_assert_eq(record_parse(bytes, sizeof record, &record), RECORD_GOOD);
  cr_assert_eq(record_parse(bytes, sizeof record + 1, &record), RECORD_DAMAGED);
  cr_assert_eq(record_parse(bytes, HUGE_LENGTH, &record), RECORD_DAMAGED);
}

Test(limits, host_files) {
  char root[] = "/tmp/gpushim-limits-XXXXXX";
  cr_assert(mkdtemp(root) && chdir(root) == 0 && mkdir("proc", 0700) == 0);
  cr_assert(symlink("/dev/zero", "proc/meminfo") == 0);
  cr_assert_eq(host_memory_read_under(root).available, 0);
  cr_assert(unlink("proc/meminfo") == 0 && rmdir("proc") == 0 && rmdir(root) == 0);
}
