/* Path patterns, expanded into an ample buffer and into one that is just too short. */
#include "shim/base/paths.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void check_tight_buffers(const char *pattern, const char *path) {
  size_t length = strlen(path);
  char *exact = malloc(length + 1);
  if (!exact || path_expand(pattern, exact, length + 1) || strcmp(exact, path) != 0) abort();
  if (length && (!path_expand(pattern, exact + 1, length) || exact[1])) abort();
  free(exact);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char path[PATH_MAX];
  char *pattern = strndup((const char *)data, size);
  if (!pattern || setenv("RANK", "%p%q{", 0) != 0) abort();
  if (path_expand(pattern, path, sizeof path)) {
    if (*path) abort();
  } else {
    if (path_check(pattern) || strlen(pattern) > PATH_PATTERN_MAX) abort();
    if (!strpbrk(pattern, "%~") && strcmp(path, pattern) != 0) abort();
    check_tight_buffers(pattern, path);
  }
  free(pattern);
  return 0;
}
