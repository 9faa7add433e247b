/* A file that an option names. It is written under a temporary name and then published, without
 * ever replacing the file of a sibling process: docs/formats.md has the rules.
 *
 * The first error logs one warning and ends the output: later calls return false. No call raises a
 * signal or allocates. The caller serialises calls, and saves errno and disables cancellation. */
#pragma once

#include "shim/base/json.h"
#include "shim/base/paths.h"
#include "shim/observe/process.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

struct output {
  const char *variable;
  const char *pattern;
  struct anchor anchor;
  struct run run;
  bool is_forked;
  bool failed;

  bool is_open;
  int descriptor;
  struct stat file; /* valid while is_open */
  uint64_t size;
  char wanted[PATH_MAX];
  char temporary[PATH_MAX + 64]; /* empty once published, and for a pipe or a device */

  char path[PATH_MAX + 64]; /* as last published; empty before */
  struct stat published;
};

/* Touches no file. Both strings must outlive the output. */
void output_configure(struct output *output, const char *variable, const char *pattern);

bool output_create(struct output *output);

/* After an error the file ends where it did before the call. */
bool output_write(struct output *output, const char *text, size_t length);

/* A json_sink whose context is the output. */
int output_sink(void *output, const char *text, size_t length);

/* Adds "format", "version", "gpushim" and "run", by which siblings know the file. Write it first.
 */
void output_identify(const struct output *output, struct json *json, const char *format,
                     unsigned version);

/* The file stays open for more. */
bool output_publish(struct output *output);

void output_close(struct output *output);

/* Gives up with the one warning. Always returns false. */
bool output_fail(struct output *output, const char *cause);

/* Forgets the parent's file, and keeps the configuration. */
void output_after_fork(struct output *output);
