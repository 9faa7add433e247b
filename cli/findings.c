#include "cli/findings.h"

#include "cli/text.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

int problem_count;

/* Flushed, since a probe may crash at its next call and the next writer may be another process. */
static void print_line(const char *label, const char *subject, const char *text) {
  printf("%-8s %-8s %s\n", label, subject, text);
  fflush(stdout);
}

void finding(enum finding kind, const char *subject, const char *pattern, ...) {
  static const char *const labels[] = {
      [FINDING_OK] = "ok", [FINDING_NOTE] = "note", [FINDING_PROBLEM] = "problem"};
  char text[2 * PATH_MAX];
  va_list arguments;
  va_start(arguments, pattern);
  (void)vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  print_line(labels[kind], subject, printable(text));
  problem_count += kind == FINDING_PROBLEM;
}

void advice(const char *text) { print_line("", "", text); }
