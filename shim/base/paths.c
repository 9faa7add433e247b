#include "shim/base/paths.h"

#include "shim/base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { VARIABLE_MAX = 128 };

static const char too_long[] = "the expanded path is too long";

/* expand_variable and expand_next only check the syntax if `path` is null. */

static const char *expand_variable(const char **pattern, char *path, size_t size) {
  const char *start = *pattern + 1;
  const char *end = **pattern == '{' ? strchr(start, '}') : NULL;
  if (!end || end == start) return "%q needs a variable's name in braces, as in %q{RANK}";
  if (end - start > VARIABLE_MAX) return "the name in %q{} is longer than 128 bytes";
  *pattern = end + 1;
  if (!path) return NULL;
  const char *value = getenv(memcpy((char[VARIABLE_MAX + 1]){0}, start, (size_t)(end - start)));
  if (!value) return "the variable in %q{} is not set";
  return text_append(path, size, "%s", value) ? NULL : too_long;
}

static const char *expand_next(const char **pattern, char *path, size_t size) {
  char next = *(*pattern)++;
  char field = (char)(next == '%' ? *(*pattern)++ : '%');
  struct utsname host = {0};
  switch (field) {
  case '%':
    return !path || text_append(path, size, "%c", next) ? NULL : too_long;
  case 'p':
    return !path || text_append(path, size, "%d", getpid()) ? NULL : too_long;
  case 'h':
    if (path && uname(&host) != 0) return "the host has no name";
    return !path || text_append(path, size, "%s", host.nodename) ? NULL : too_long;
  case 'q':
    return expand_variable(pattern, path, size);
  default:
    return "% must be followed by p, h, q{VAR} or %";
  }
}

const char *path_check(const char *pattern) {
  _Static_assert(PATH_PATTERN_MAX == 1024, "the message states the limit");
  if (strnlen(pattern, PATH_PATTERN_MAX + 1) > PATH_PATTERN_MAX)
    return "it is longer than 1024 bytes";
  const char *cause = NULL;
  while (!cause && *pattern) cause = expand_next(&pattern, NULL, 0);
  return cause;
}

const char *path_expand(const char *pattern, char *path, size_t size) {
  path[0] = '\0';
  const char *cause = path_check(pattern);
  if (!cause && strncmp(pattern, "~/", 2) == 0) {
    const char *home = getenv("HOME");
    if (!home) return "~ needs HOME, which is not set";
    if (!text_append(path, size, "%s", home)) cause = too_long;
    pattern++;
  }
  while (!cause && *pattern) cause = expand_next(&pattern, path, size);
  if (cause) path[0] = '\0';
  return cause;
}

void anchor_here(struct anchor *anchor) {
  anchor->error = getcwd(anchor->folder, sizeof anchor->folder) ? 0 : errno;
}

const char *path_locate(const struct anchor *anchor, const char *pattern, char path[PATH_MAX]) {
  const char *cause = path_expand(pattern, path, PATH_MAX);
  if (cause || *path == '/') return cause;
  if (anchor->error) return strerror(anchor->error);
  size_t start = strlen(anchor->folder), rest = strlen(path) + 1;
  if (start + 1 + rest > PATH_MAX) return strerror(ENAMETOOLONG);
  memmove(path + start + 1, path, rest);
  *(char *)mempcpy(path, anchor->folder, start) = '/';
  return NULL;
}
