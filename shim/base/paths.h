/* File name patterns: %p is the process id, %h the host name, %q{VAR} an environment variable and
 * %% a percent sign. A leading ~/ is the home folder. Substituted text is never expanded again.
 *
 * Functions that return a string return null on success, or else the cause of the failure (a static
 * string). None allocates. */
#pragma once

#include <limits.h>
#include <stddef.h>

/* The longest pattern, in bytes. */
#define PATH_PATTERN_MAX 1024

/* Checks the syntax alone: the process that expands a pattern may have other variables. */
const char *path_check(const char *pattern);

/* `path` has `size` bytes, at least one, and is left empty on failure. */
const char *path_expand(const char *pattern, char *path, size_t size);

/* A saved working directory, so that a later chdir does not change what a relative path means. */
struct anchor {
  char folder[PATH_MAX];
  int error; /* getcwd's errno, or 0 */
};

void anchor_here(struct anchor *anchor);

/* Expands the pattern to an absolute path. */
const char *path_locate(const struct anchor *anchor, const char *pattern, char path[PATH_MAX]);
