/* Who this process is, from /proc and the environment. Nothing here allocates. */
#pragma once

#include "shim/base/json.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* How much is read of a command line, and of a /proc/PID/stat file, in bytes. */
enum { PROCESS_COMMAND_MAX = 4096, PROCESS_STAT_MAX = 1024 };

/* A process and its descendants, such as torchrun and its workers. */
struct run {
  char id[17];
  uint64_t start_unix_ns; /* never early, and late by one clock tick at most if /proc knows it */
};

struct process_stat {
  pid_t parent;
  uint64_t start_ticks; /* since boot; 0 in sandboxes that do not say */
};

/* The run of the oldest ancestor that, like all between, was started with our value of `variable`.
 */
struct run process_run(const char *variable);

/* As torchrun, MPI or Slurm set it. */
bool process_rank(uint64_t *rank);

/* Whether a launcher started the process as one of several ranks. Variables that it has set itself
 * do not count: importing MPI sets some, and so do frameworks that run alone. */
bool process_is_one_of_several(void);

/* The arguments, each with its terminator, cut at size - 1 bytes. Returns their length. */
size_t process_command(pid_t pid, char *text, size_t size);

/* Adds "pid", "host", "rank" and "command" to the open object. */
void process_describe(struct json *json);

/* `text` is what /proc/PID/stat holds. */
bool process_parse_stat(const char *text, struct process_stat *stat);
