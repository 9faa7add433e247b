/* Who this process is, from /proc and the environment. Nothing here allocates. */
#pragma once

#include "shim/base/json.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* How much is read of a command line, and of a /proc/PID/stat file, in bytes. */
enum { PROCESS_COMMAND_MAX = 4096, PROCESS_STAT_MAX = 1024 };

/* A run is a process and its descendants, such as torchrun and its workers. */
struct run {
  char id[17];
  /* When the run's first process started: never early, and at most one clock tick late. If /proc
   * does not say, this is the time of the call to process_run. */
  uint64_t start_unix_ns;
};

struct process_stat {
  pid_t parent;
  uint64_t start_ticks; /* since boot; 0 in sandboxes that do not say */
};

/* This process's run. Its first process is found by going up from parent to parent, for as long as
 * the parent was started with the same value of the environment variable `variable` as we have. */
struct run process_run(const char *variable);

/* The rank that torchrun, MPI or Slurm put in the environment. False if there is none. */
bool process_rank(uint64_t *rank);

/* Whether a launcher started the process as one of several ranks. Variables that it has set itself
 * do not count: importing MPI sets some, and so do frameworks that run alone. */
bool process_is_one_of_several(void);

/* Copies the command line to `text`, each argument with its terminating null, cut at size - 1
 * bytes. Returns the number of bytes. */
size_t process_command(pid_t pid, char *text, size_t size);

/* Adds "pid", "host", "rank" and "command" to the open object. */
void process_describe(struct json *json);

/* `text` is what /proc/PID/stat holds. */
bool process_parse_stat(const char *text, struct process_stat *stat);
