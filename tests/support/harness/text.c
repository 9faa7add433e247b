#include "tests/support/harness/text.h"

#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Untouched pages cost nothing. */
static char *take_space(size_t length) {
  static const size_t size = 64 * MIB;
  static char *space;
  static size_t used;
  if (!space) space = calloc(size, 1);
  EXPECT(space && length < size - used);
  char *text = space + used;
  used += length + 1;
  return text;
}

static const char *read_and_close(int descriptor) {
  off_t size = lseek(descriptor, 0, SEEK_END);
  EXPECT(size >= 0);
  char *text = take_space((size_t)size);
  EXPECT(pread(descriptor, text, (size_t)size, 0) == size);
  close(descriptor);
  return text;
}

const char *contents_at(const char *where, const char *path) {
  int descriptor = open(path, O_RDONLY);
  if (descriptor < 0) fail(where, "cannot read %s", path);
  return read_and_close(descriptor);
}

size_t files_like(const char *pattern) {
  glob_t found;
  size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

char *formatted(const char *format, ...) {
  enum { LONGEST = 4096 };
  char *text = take_space(LONGEST);
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text, LONGEST, format, arguments);
  va_end(arguments);
  BETWEEN(length, 0, LONGEST - 1);
  return text;
}

const char *output_at(const char *where, int status, const char *const *arguments) {
  int output = memfd_create("output", MFD_CLOEXEC);
  EXPECT(output >= 0 && fcntl(output, F_SETFL, O_APPEND) == 0);
  pid_t child = fork();
  if (!child) {
    if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
      execvp(arguments[0], (char *const *)arguments);
    _exit(127);
  }
  int ended = wait_for(child);
  const char *text = read_and_close(output);
  if (ended != status) fail(where, "%s ended with %d after:\n%s", arguments[0], ended, text);
  return text;
}

size_t occurrences(const char *text, const char *part) {
  size_t count = 0;
  for (text = strstr(text, part); text; text = strstr(text + strlen(part), part)) count++;
  return count;
}

const char *after_at(const char *where, const char *text, const char *part) {
  const char *found = strstr(text, part);
  if (!found) fail(where, "there is no '%s' in:\n%.3000s", part, text);
  return found + strlen(part);
}

uint64_t number_at(const char *where, const char *text, const char *key) {
  return strtoull(after_at(where, text, formatted("\"%s\":", key)), NULL, 10);
}
