/* Input past each stated limit is refused, with its cause, and without being read to its end: the
 * long inputs here have no end, but run into a page that cannot be read. */
#include "shim/base/host_memory.h"
#include "shim/neighbours/record.h"
#include "shim/options/options.h"
#include "tests/support/harness/case.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The kernel allows no longer variable. */
#define VARIABLE_MAX (128 * KIB)

static char *endless(char filling) {
  char *text = mmap(NULL, 2 * VARIABLE_MAX, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(text != MAP_FAILED && mprotect(text, VARIABLE_MAX, PROT_READ | PROT_WRITE) == 0);
  return memset(text, filling, VARIABLE_MAX);
}

static bool states(const char *cause, const char *limit) { return cause && strstr(cause, limit); }

static void check_values(void) {
  uint64_t ns = 0;
  unsigned index = 0;
  struct amount amount;
  char *zeros = endless('0');
  EXPECT(states(value_duration(zeros, true, &ns), QUOTE_VALUE(VALUE_MAX)));
  EXPECT(states(value_amount(zeros, &amount), QUOTE_VALUE(VALUE_MAX)));
  EXPECT(states(value_choice(zeros, (const char *[]){"0", NULL}, &index), QUOTE_VALUE(VALUE_MAX)));
  zeros[VALUE_MAX] = '\0';
  EXPECT(!value_duration(zeros, true, &ns) && !value_amount(zeros, &amount));
}

static void check_patterns(void) {
  char path[2 * PATH_PATTERN_MAX];
  char *name = endless('a');
  EXPECT(states(path_check(name), QUOTE_VALUE(PATH_PATTERN_MAX)));
  EXPECT(states(path_expand(name, path, sizeof path), QUOTE_VALUE(PATH_PATTERN_MAX)));
  name[PATH_PATTERN_MAX] = '\0';
  EXPECT(!path_expand(name, path, sizeof path));
}

static void check_options(void) {
  char *value = endless('1');
  value[VARIABLE_MAX - 1] = '\0';
  for (const struct option_row *row = option_table; row < option_table + option_count; row++) {
    struct options parsed;
    struct option_text complaint;
    EXPECT(!option_parse(row, value, &parsed, &complaint));
    EXPECT(strstr(complaint.text, "longer than") && strstr(complaint.text, "; expected "));
  }
  EXPECT(option_nearest((struct span){value, GIB}));
}

static void check_records(void) {
  struct record record = {0};
  char *bytes = endless('\0');
  record_seal(&record);
  memcpy(bytes, &record, sizeof record);
  EQUAL(record_parse(bytes, sizeof record, &record), RECORD_GOOD);
  EQUAL(record_parse(bytes, sizeof record + 1, &record), RECORD_DAMAGED);
  EQUAL(record_parse(bytes, GIB, &record), RECORD_DAMAGED);
}

static void check_host_files(void) {
  char root[] = "/tmp/gpushim-limits-XXXXXX";
  EXPECT(mkdtemp(root) && chdir(root) == 0 && mkdir("proc", 0700) == 0);
  EXPECT(symlink("/dev/zero", "proc/meminfo") == 0);
  EQUAL(host_memory_available_under(root), 0);
  EXPECT(unlink("proc/meminfo") == 0 && rmdir("proc") == 0 && rmdir(root) == 0);
}

int main(void) {
  check_values();
  check_patterns();
  check_options();
  check_records();
  check_host_files();
  return 0;
}
