#include "cli/text.h"

#include "cli/commands.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *format(const char *pattern, ...) {
  char *text = NULL;
  va_list arguments;
  va_start(arguments, pattern);
  int length = vasprintf(&text, pattern, arguments);
  va_end(arguments);
  if (length >= 0) return text;
  say("out of memory");
  exit(EXIT_FAILURE);
}

char *printable(char *text) {
  for (unsigned char *c = (unsigned char *)text; *c; c++) {
    bool is_c1_in_utf8 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
    if (is_c1_in_utf8) c[1] = '?';
    if (is_c1_in_utf8 || *c < ' ' || *c == 0x7f) *c = '?';
  }
  return text;
}

const char *plural(uint64_t count) { return count == 1 ? "" : "s"; }

bool is_help(const char *argument) {
  return argument && (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0);
}

int refuse_argument(const char *command, const char *argument) {
  say("%s does not take \"%s\"; see gpushim %s --help", command, argument, command);
  return EXIT_USAGE;
}
