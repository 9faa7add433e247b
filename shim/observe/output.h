/* The file that GPUSHIM_STATS or GPUSHIM_TRACE names. It is written under a temporary name, and
 * then published under its real one. It never replaces the file of a sibling, which is another
 * process of the same run (process.h): docs/formats.md has the rules.
 *
 * The first error logs one warning and ends the output: later calls return false. No call raises a
 * signal or allocates. The caller serialises calls, saves errno and disables cancellation. */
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

/* If the write fails, a published file is truncated to where it ended before the call. */
bool output_write(struct output *output, const char *text, size_t length);

/* A json_sink whose context is the output. */
int output_sink(void *output, const char *text, size_t length);

/* Adds "format", "version", "gpushim" and "run". Siblings recognise the file by the run's id in its
 * first 512 bytes, so write these fields first. */
void output_identify(const struct output *output, struct json *json, const char *format,
                     unsigned version);

/* Gives the file its real name. It stays open for more writes. */
bool output_publish(struct output *output);

void output_close(struct output *output);

/* Ends the output, and logs the warning unless an earlier error did. Always returns false. */
bool output_fail(struct output *output, const char *cause);

/* Forgets the parent's file, and keeps the configuration. */
void output_after_fork(struct output *output);
