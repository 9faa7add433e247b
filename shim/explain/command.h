/* A cure as one line that any POSIX shell takes: the job's own command under `gpushim run`, with
 * the options in use and the change that is advised. The line holds no control character. */
#pragma once

#include "shim/explain/advice.h"

/* The bytes that fit in a line of the log after the "cure:" label. */
enum { COMMAND_MAX = 990 };

struct command {
  char text[COMMAND_MAX];
};

struct job {
  char words[COMMAND_MAX]; /* the command's arguments, quoted, each preceded by a blank */
  bool has_newline;        /* `words` uses the shell variable $nl for a newline */
  const char *note;        /* what the user must know to run it, or null */
};

/* Finds this process's command line, or its parent's if this is a worker of torchrun or
 * multiprocessing, or a notebook's kernel. */
void job_find(struct job *job);

/* False if the job's words are unknown or too long; the placeholder COMMAND then replaces them. */
bool command_compose(struct command *command, const struct job *job, const struct advice *advice);
