/* File name patterns: %p is the process id, %h the host name, %q{VAR} an environment variable and
 * %% a percent sign. A leading ~/ is the home folder. What is put in is never expanded again.
 *
 * Calls return null, or the cause of the refusal (a static string). None allocates. */
#pragma once

#include <limits.h>
#include <stddef.h>

/* The longest pattern, in bytes. */
#define PATH_PATTERN_MAX 1024

/* Checks the syntax alone: the process that expands a pattern may have other variables. */
const char *path_check(const char *pattern);

/* `path` has `size` bytes, at least one, and is empty after a refusal. */
const char *path_expand(const char *pattern, char *path, size_t size);

/* Where relative paths start, even after chdir. */
struct anchor {
  char folder[PATH_MAX];
  int error; /* why the folder is not known, or 0 */
};

void anchor_here(struct anchor *anchor);

/* Expands the pattern to an absolute path. */
const char *path_locate(const struct anchor *anchor, const char *pattern, char path[PATH_MAX]);
